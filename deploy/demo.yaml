# What `make demo` runs: the default model fetches an object from behind a locked door.
env: objects:S1
agent: sdp-probe
seed: 0
episodes: 3
horizon: 8
