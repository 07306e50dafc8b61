# MuSiQue-Ans. Without its data, the run says how to get it.
env: musique
data: data/musique
split: dev
episodes: 2417
sdp: {max_plan: 10}   # A search and a page for each of up to four hops.
