# Every probe policy that needs no model, and the leave-one-out ablation of the EnvProbe score.
#   waystate sweep deploy/benchmarks/probe-policies.yaml --plot policies.png
agent: scripted
seed: 42
episodes: 220
vary:
  env: [objects:S2, graph:S2, tools:S2]
  probe:
    - {policy: none}
    - {policy: blind}
    - {policy: random}
    - {policy: periodic}
    - {policy: uncertainty}
    - {policy: envprobe}
    - {policy: value}
    - {policy: oracle}
    - {policy: oracle, weighted: true}
    - {policy: envprobe, terms: sud}
    - {policy: envprobe, terms: cud}
    - {policy: envprobe, terms: csd}
    - {policy: envprobe, terms: csu}
    - {policy: envprobe, terms: cd}
