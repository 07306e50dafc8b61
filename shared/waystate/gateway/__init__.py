"""The gateway: it starts somebody's own agent, and serves it a model and the environment's tools."""
