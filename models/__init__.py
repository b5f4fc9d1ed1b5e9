"""The detectors: arrays in, arrays out."""
