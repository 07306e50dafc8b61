# An OpenEnv server of your own. This one would take {"message": "..."} and show a `prompt`, as TextArena does.
env: openenv:http://localhost:8000
env_options:
  goal: The secret word is guessed.
agent: sdp
episodes: 10
horizon: 12
concurrency: 1  # Unless the server was started with a greater max_concurrent_envs.
