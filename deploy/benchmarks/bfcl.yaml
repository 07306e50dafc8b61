# The base set of BFCL's multi-turn tasks. Without its data, the run says how to get it.
env: bfcl:base   # Or miss_func, miss_param or long_context.
data: ../../data/bfcl
episodes: 200    # The whole set. It is shuffled, so any 24 in a row are a fair sample.
sdp:
  max_plan: 5   # Few requests need more than four calls.
  replans: 0    # A failed call's error says more than a new plan does.
