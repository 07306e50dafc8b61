# What `make demo-train` runs: StraTA teaches a 135M model to search a house for a coin, on a laptop.
env: twx:coin
agent: strata
horizon: 4
concurrency: 8
hints: false
history: 0
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
strategy: {max_tokens: 12}
strategist: {prompts: {strategize: prompts/short-strategy.jinja}}
realizer: {prompts: {react: prompts/short-action.jinja}}
train:
  objective: strata
  updates: 20
  tasks: 6
  strategies: 2
  rollouts: 4
  oversample: 2
  reward:
    judgment: 0      # A model of this size cannot judge.
    free_length: 1   # Nor can it finish a thought in 12 tokens.
    min_deviation: 0
  learner: {learning_rate: 0.0003, exploration: 0, kl: 0.01, minibatches: 1}
  evaluation: {split: dev, episodes: 160, every: 20}
