# AssistantBench's dev questions, on the live web. Without its data, the run says how to get it.
#   WAYSTATE_SEARCH_URL=http://localhost:8888/search waystate run deploy/benchmarks/assistantbench.yaml
env: assistantbench
data: ../../data/assistantbench
split: dev
episodes: 33
