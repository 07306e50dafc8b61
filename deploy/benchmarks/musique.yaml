# MuSiQue-Ans. Without its data, the run says how to get it.
env: musique
data: ../../data/musique
split: dev
episodes: 2417
sdp:
  max_plan: 5      # A page for each of up to four hops, and the answer.
  max_actions: 2   # A page that the plan names may not exist.
