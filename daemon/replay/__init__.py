"""A file of history through the pipeline: its input, its outputs and what they add up to."""
