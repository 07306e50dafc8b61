"""The multi-turn sets of the Berkeley Function Calling Leaderboard."""
