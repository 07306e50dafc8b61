# All three methods in one small model, taught first by a larger one. docs/training.md has the three commands.
env: twx:twc
agent: full
horizon: 5
concurrency: 8
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
strategy: {max_tokens: 24}
sdp: {replans: 1}
validator: {evidence: false}
train:
  updates: 3
  tasks: 2
  strategies: 2
  rollouts: 3
  oversample: 2
  reward: {judgment: 0, free_length: 1, min_deviation: 0}
  learner: {learning_rate: 0.0003, kl: 0.01, minibatches: 1}
  evaluation: {split: dev, episodes: 20}
