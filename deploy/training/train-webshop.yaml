# StraTA on WebShop. The other benchmarks train in the same way: on one split, measured on another.
env: webshop:synthetic
data: ../../data/webshop
split: train
agent: strata
model: {name: Qwen/Qwen2.5-1.5B-Instruct}
train:
  evaluation: {split: dev}
