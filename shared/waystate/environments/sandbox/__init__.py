"""Sandboxes, in which an agent's commands run apart from the host."""
