# Full weights on two nodes of eight GPUs, with vLLM on four more. Not yet run on a GPU.
# The Secret weights-store has the variables by which the bucket is reached.
#   waystate train deploy/training/train-qwen-7b.yaml --set model.base_url=null --set train.reward.judgment=0 \
#     --set train.learner.weights=full --set train.learner.learning_rate=0.000001
model:
  kind: vllm
  name: Qwen/Qwen2.5-7B-Instruct
  vllm:
    replicas: 4
    env: {VLLM_SERVER_DEV_MODE: "1"}  # For the routes that reload weights. They ask for no key, so keep networkPolicy on.
    resources: {requests: {cpu: 4, memory: 32Gi, ephemeral-storage: 64Gi}}
    pod: &gpu
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
training:
  enabled: true
  nodes: 2
  weights: {address: "s3://my-bucket/waystate", existingSecret: weights-store}
  learner:
    resources:
      requests: {cpu: 32, memory: 256Gi}
      limits: {nvidia.com/gpu: 8}
    pod: *gpu
runner:
  replicas: 4
  resources: {requests: {cpu: 2, memory: 24Gi}}
volumes:
  modelCache: &own
    ephemeral:
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources: {requests: {storage: 120Gi}}
  checkpoints: *own  # To resume, each pod downloads 12 bytes for every parameter.
