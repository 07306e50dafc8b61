# Reinforcement learning from a weak warm start in ALFWorld. Give that adapter as --model, and the games as --data.
env: alfworld
split: train
seed: 1000   # Past the games of the warm start.
agent: strata
horizon: 25
concurrency: 8
compact: true
history: 0
mask: false
strategy: {max_tokens: 12}
train:
  updates: 14
  tasks: 2
  strategies: 2
  rollouts: 4
  oversample: 2
  staleness: 0
  shuffle: true
  drop_flat: true
  reward: {judgment: 0, free_length: 1, anchor: prompt}
  learner: {learning_rate: 0.0003, kl: 0, exploration: 0}
  evaluation: {episodes: 0}
