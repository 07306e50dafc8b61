"""The console: read-only web pages over the journal, the training runs and the routes."""
