# waystate optimize deploy/examples/returns.yaml
env: returns.py
data: returns.jsonl
agent: react
optimize:
  episodes: 150
