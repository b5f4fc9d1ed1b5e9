"""The fork server imports this. Its forks then start with everything imported and compiled.

It must leave no thread and no Kafka client behind: a fork would have neither.
"""

import gc
import os
from importlib import import_module

os.environ["OMP_NUM_THREADS"] = "1"  # as the command sets it, before torch is imported

from oddwatch.daemon.cli import known_settings
from tests.daemon.live.plant import PATHS, Plant

for name in ("connectors.kafka.confluent", "connectors.kafka.python", "daemon.live.runner"):
    import_module(f"oddwatch.{name}")
known_settings()
for path in PATHS:
    Plant(path, "warm", steps=800, verdicts=3, seed=0).undisturbed()
gc.freeze()
