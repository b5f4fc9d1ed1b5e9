"""Time limits and properties that both clients share. The user's properties override them."""

REQUEST_SECONDS = 10.0
"""The longest wait for an answer about topics or offsets."""

TRANSACTION_SECONDS = 30.0
"""The longest transaction. A dead replica's open one holds readers up for no longer."""

FETCH_MS, GATHER_MS, GATHER_BYTES = 100, 40, 64 << 10
"""How long a broker holds a fetch for a first record, or for so many bytes if it is to gather."""

MEMBER = {
    # The least that brokers allow by default: it is how long a crash leaves partitions unwatched.
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 1000,
}

CONSUMER = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 1000,
}

WRITER = {
    "enable.idempotence": True,
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 1000,
    "transaction.timeout.ms": int(TRANSACTION_SECONDS * 1000),
}
