"""Supervised training: a student learns to answer as a teacher does."""
