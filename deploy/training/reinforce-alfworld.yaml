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
  updates: 22
  tasks: 3
  strategies: 2
  rollouts: 3
  oversample: 2
  drop_flat: true
  reward:
    judgment: 0     # A model of this size cannot judge,
    circling: 0.5   # so a step is charged if the same prompt comes again.
    anchor: prompt
    free_length: 1
    min_deviation: 0
  learner: {learning_rate: 0.0002, minibatches: 8, passes: 2, exploration: 0}
  evaluation: {episodes: 0}
