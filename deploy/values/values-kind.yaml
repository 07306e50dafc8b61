# A trial on kind, or any cluster with 2 cores and 6 GB to spare. The model is small enough to train there,
# and too small to win much; with 8 GB more, remove model.name to get the default one.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  cpu:
    resources: {requests: {cpu: 100m, memory: 1Gi}}
defaults:
  resources: {requests: {cpu: 10m, memory: 96Mi}}
runner:
  args: [--concurrency=8]
  resources: {requests: {cpu: 50m, memory: 256Mi}}
gateway:
  args: [--concurrency=2]
  resources: {requests: {cpu: 50m, memory: 512Mi}}
training:
  enabled: true
  learner:
    resources: {requests: {cpu: 100m, memory: 2Gi}}
nats:
  storage: {size: 2Gi}
