"""The user: a model that plays the person whom the agent serves."""
