"""The gateway: runs people's own agents for the runners, and holds no key of a model."""
