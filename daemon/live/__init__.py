"""The pipeline on a log: consumer group, transactions, durable state and controls."""
