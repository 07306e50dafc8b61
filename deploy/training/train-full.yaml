# All three methods in one small model, taught first by a larger one.
# It shows that the steps work together, and is too small to show a gain.
#   waystate run --env twx:twc --agent full --episodes 10 --set horizon=5 \
#     --set strategy.max_tokens=24 --set validator.evidence=false
#   waystate distill last --spec deploy/training/train-full.yaml --batch 8
#   waystate train deploy/training/train-full.yaml --model FOLDER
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
