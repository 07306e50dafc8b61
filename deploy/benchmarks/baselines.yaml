# SDP against its baselines.
#   waystate sweep deploy/benchmarks/baselines.yaml --env twx:twc --set horizon=8 --markdown
#   waystate sweep deploy/benchmarks/baselines.yaml --env objects:S1 --set horizon=12
#   waystate sweep deploy/benchmarks/baselines.yaml --env twx:twc --set horizon=8
seed: 0
episodes: 30
vary:
  spec:
    - {agent: random}
    - {agent: random, mask: true}
    - {agent: react}
    - {agent: sdp}
