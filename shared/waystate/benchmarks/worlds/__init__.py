"""The three worlds of the EnvProbe paper, in which things change behind the agent's back."""
