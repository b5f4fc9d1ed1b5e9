"""Kafka, files, an in-process log and codecs. Nothing here knows a model."""
