# The first five test variations of each of ScienceWorld's 30 tasks. The whole split is --episodes 1819.
env: scienceworld
split: test
agent: sdp
episodes: 150
