"""Sandboxes on Kubernetes, for a runner that the Helm chart has deployed."""
