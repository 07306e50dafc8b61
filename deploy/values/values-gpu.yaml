# One node with one GPU, which vLLM takes: for running and evaluating agents. Not yet run on a GPU.
model:
  kind: vllm
  name: ibm-granite/granite-3.3-2b-instruct
  vllm:
    pod:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
runner:
  args: [--concurrency=64]
  resources: {requests: {cpu: 2, memory: 8Gi}}
