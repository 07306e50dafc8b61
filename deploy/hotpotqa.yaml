# HotpotQA in the distractor setting. Without its data, the run says how to get it.
env: hotpotqa
data: data/hotpotqa
split: dev
episodes: 500   # All of dev is 7,405.
# To search a corpus in place of each question's ten paragraphs:
# env_options: {corpus: wikipedia.jsonl}
