# Training on eight GPUs: four vLLM pods anywhere, and a learner with four on one node. Not yet run on a GPU.
# It needs KEDA and the Prometheus operator.
#   waystate train deploy/training/train-qwen-7b.yaml --set model.base_url=null --set train.learner.devices=4
model:
  kind: vllm
  name: Qwen/Qwen2.5-7B-Instruct
  vllm:
    replicas: 4
    resources: {requests: {cpu: 4, memory: 32Gi}}
    pod: &gpu
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
training:
  enabled: true
  learner:
    resources:
      requests: {cpu: 8, memory: 96Gi}
      limits: {nvidia.com/gpu: 4}
    pod: *gpu
operators:
  realizer:
    default: {replicas: 2}
runner:
  resources: {requests: {cpu: 2, memory: 24Gi}}
  autoscaling: {min: 1, max: 16, keda: true}
volumes:
  modelCache: &own
    ephemeral:
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources: {requests: {storage: 40Gi}}
  checkpoints: *own
nats:
  replicas: 3
  storage: {size: 200Gi}
  resources: {requests: {cpu: 1, memory: 2Gi}}
monitoring:
  annotations: false
  serviceMonitor: true
  alerts: true
  dashboards: true
