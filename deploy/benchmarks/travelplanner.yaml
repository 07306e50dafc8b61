# TravelPlanner's validation queries, with tools. Without its data, the run says how to get it.
env: travelplanner
data: ../../data/travelplanner
split: validation
episodes: 180
sdp: {max_plan: 32, replans: 8}   # A week's plan has about 40 entries.
