"""ScienceWorld: school science experiments in text."""
