# Training on a task of your own, with a model that a laptop can train.
env: ../examples/own_environment.py  # A path is relative to this file.
agent: react
concurrency: 16
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
train:
  updates: 24
  tasks: 8
  strategies: 1
  rollouts: 8
  staleness: 0
  learner: {learning_rate: 0.0002, kl: 0}
  evaluation: {episodes: 40, every: 8}
