# HotpotQA in the distractor setting. Without its data, the run says how to get it.
env: hotpotqa
data: ../../data/hotpotqa
split: dev
episodes: 500   # All of dev is 7,405.
sdp:
  max_plan: 3      # Two pages and the answer. A small model pads a longer plan.
  max_actions: 2   # A page that the plan names may not exist.
# To search a corpus in place of each question's ten paragraphs:
# env_options: {corpus: wikipedia.jsonl}
