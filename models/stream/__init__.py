"""The streaming detector: a window, a model and an incident for each series of records."""
