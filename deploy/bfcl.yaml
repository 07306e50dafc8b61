# The base set of BFCL's multi-turn tasks. Without its data, the run says how to get it.
env: bfcl:base   # Or miss_func, miss_param or long_context.
data: data/bfcl
episodes: 200    # The whole set. It is shuffled, so any 24 in a row are a fair sample.
sdp:
  max_plan: 5   # Few requests need more than four calls.
  patience: 1   # A milestone is one call. If that fails, the last step of the plan can still try again.
