# How `make demo-alfworld` trains the agent of alfworld-small.yaml. It plays only training games.
env: alfworld
split: train
agent: strata
horizon: 50
concurrency: 8
compact: true
history: 0
mask: false
strategy: {max_tokens: 12}
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
train:
  distill: {rounds: 10, episodes: 50, wandering_rounds: 4, wander: 0.3, batch: 12, learning_rate: 0.0012}
  updates: 3
  tasks: 4
  strategies: 2
  rollouts: 3
  oversample: 2
  drop_flat: true
  reward:
    judgment: 0      # A model of this size cannot judge.
    free_length: 1
    min_deviation: 0
  learner: {learning_rate: 0.00005, minibatches: 1}
  evaluation: {episodes: 30, every: 3, temperature: 1}
