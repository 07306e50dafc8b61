# What `make demo` runs: the default model puts a household object back where it belongs.
env: twx:twc
agent: sdp
seed: 0
episodes: 3
horizon: 8
