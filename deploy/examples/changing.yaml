# Probing with tools, beside no probing and beside a prompt that asks for the same, as in docs/results.md.
#   waystate sweep deploy/examples/changing.yaml --markdown
#   waystate sweep deploy/examples/changing.yaml --markdown --set env_options.changes=false
env: changing.py
data: changing.jsonl
split: test
episodes: all
vary:
  spec:
    - agent: react
      env_options:
        instructions: >-
          Other people change the data at any time. Right before any call that changes something,
          look the data up again, even if you have seen it before.
    - agent: sdp
      env_options:
        instructions: >-
          Other people change the data at any time. Right before any call that changes something,
          look the data up again, even if you have seen it before.
    - {agent: sdp}
    - {agent: sdp-probe}
