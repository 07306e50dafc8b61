# The agent that `make demo-alfworld` trains. Give its adapter as --model, and the games as --data.
env: alfworld
split: valid_unseen
episodes: all
agent: strata
horizon: 50
concurrency: 8
compact: true
history: 0
mask: false   # The model chooses among all the admissible actions.
strategy: {max_tokens: 12}
model: {temperature: 1}   # Decoding greedily, it never leaves a loop.
