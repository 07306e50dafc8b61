# A first few updates on a task of your own, with a model that a laptop can train.
env: own_environment.py  # Beside this file.
agent: react
concurrency: 8
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
train:
  updates: 6
  tasks: 4
  strategies: 1
  rollouts: 8
  staleness: 0
  learner: {learning_rate: 0.0003}
  evaluation: {episodes: 20}
