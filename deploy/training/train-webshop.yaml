# How `make demo-webshop` trains the agent of webshop-small.yaml. It plays only training goals.
env: webshop:synthetic
split: train
agent: strata
concurrency: 32
compact: true
beliefs: none
history: 0
mask: false
strategy: {max_tokens: 128}
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
train:
  distill: {rounds: 2, episodes: 300, wandering_rounds: 2, wander: 0.1, batch: 16, untold: none}
  updates: 15
  tasks: 4
  strategies: 4   # An agent with no strategy plays all 32 episodes as one group.
  rollouts: 8
  reward:
    judgment: 0     # A model of this size cannot judge,
    circling: 0.1   # so a step is charged if the same page comes again.
    free_length: 1
    min_deviation: 0.1
  learner: {learning_rate: 0.0002, exploration: 0}
  evaluation: {episodes: 0}
