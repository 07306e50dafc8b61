# ALFWorld's 134 unseen games, each once. Get them with `alfworld-download`, or pass --data.
# For the 140 seen games: --split valid_seen --episodes 140
env: alfworld
split: valid_unseen
agent: sdp
episodes: 134
horizon: 50
focus: true
sdp:
  attempts: 8   # The kind of task settles the plan, so a slow search is no reason to plan again.
