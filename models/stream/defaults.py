"""The lengths that a user may set, in records. This imports nothing, to keep `--help` quick."""

WINDOW, LEAST_WINDOW = 1536, 512
WARMUP, LEAST_WARMUP = 299, 32
"""By default, the 300th record is the first to be scored."""
