"""Settings, commands, the pipeline and everything that keeps it running."""
