# The agent that `make demo-webshop` trains. Give its adapter as --model, and WebShop's files as --data.
env: webshop:synthetic
split: test
episodes: all
agent: strata
concurrency: 8
compact: true
beliefs: none   # With these two, a prompt holds only the goal, the strategy and the present page.
history: 0
mask: false
strategy: {max_tokens: 128}
