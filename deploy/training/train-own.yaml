# Training on a task of your own, with a model that a laptop can train.
env: ../examples/own_environment.py  # A path is relative to this file.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
train:
  evaluation: {episodes: 40}
