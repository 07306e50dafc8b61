# StraTA's published settings for the 7B model, adapted to LoRA. Not yet run.
# It needs two GPUs for the learner, and one for vLLM:
#   CUDA_VISIBLE_DEVICES=0 VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 vllm serve Qwen/Qwen2.5-7B-Instruct \
#     --generation-config vllm --enable-prompt-tokens-details --enable-auto-tool-choice --tool-call-parser hermes \
#     --enable-lora --max-loras 3 --max-lora-rank 64
#   CUDA_VISIBLE_DEVICES=1,2 waystate train deploy/training/train-qwen-7b.yaml
env: scienceworld:find-living-thing
split: train
agent: strata
horizon: 30
concurrency: 64
model: {name: Qwen/Qwen2.5-7B-Instruct, base_url: "http://127.0.0.1:8000/v1"}
strategy.max_tokens: 1024
train.updates: 150
train.tasks: 16
train.staleness: 1
train.learner: {learning_rate: 0.00001, kl: 0.01, minibatches: 1, exploration: 0, checkpointing: true, devices: 2}  # The paper has 1e-6, for full weights.
train.evaluation: {split: dev, episodes: 64, every: 10}
