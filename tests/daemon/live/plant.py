"""A simulated plant with untidy records, rules and verdicts, and what an undisturbed run says."""

import json
import random
import tomllib
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from oddwatch.connectors.batch import Batch, Messages
from oddwatch.connectors.codecs.decoder import Decoder
from oddwatch.connectors.log import OutMessage
from oddwatch.daemon.alerts.schema import micros
from oddwatch.daemon.cli.commands.run import Settings
from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.live.controls.schema import Control
from oddwatch.daemon.live.scores import score_messages
from oddwatch.daemon.pipeline.build import build_pipeline
from oddwatch.daemon.pipeline.mutes import Mute
from tests.daemon.live.story import FIRST_FAULT

PATHS = ("flat", "tags", "pair")
KEYS, FAULT_EVERY = 4, 70
RULES = """
[[rule]]
context = "winding_temp_c"
running_when = "speed_rpm > 100"
missing_values = [-1]
limits.flow_m3h = { above = 200, for = "5s" }

[[rule]]
keys = "pump-1"
ignore = ["suction_bar"]
angles = ["bearing_temp_c"]
sensitivity = 1.5
"""
VERDICTS = [
    ("accept", None),
    ("undo", None),
    ("ack", None),
    ("mute", "flow_m3h"),
    ("undo", None),
    ("relearn", "discharge_bar"),
    ("mute", None),
    ("relearn", None),
    ("undo", None),
    ("retire", None),
]


class Results(NamedTuple):
    alerts: list
    scores: Counter
    rejected: Counter
    records: dict  # how many each key has had


class Plant:
    """`steps` holds the messages of each second. `verdicts` come before the step that they are at.

    The path is `flat` for one record a row, `tags` for one a reading, or `pair` for two topics.
    """

    def __init__(self, path, topic, steps, verdicts, seed):
        own = {
            "flat": "",
            "tags": 'tag = "tag"\nkey = ["machine"]\n',
            "pair": f'pair_topic = "{topic}-b"\n',
        }
        self.path, self._dice = path, random.Random(seed)
        self.config = f'scores_topic = "{topic}-scores"\n{own[path]}{RULES}'
        self.settings = Settings(topic=topic, **tomllib.loads(self.config))
        # Every other fault is in the flow, and passes its limit however the detector is tuned.
        starts = enumerate(range(FIRST_FAULT, steps - 100, FAULT_EVERY))
        faults = [Fault("step", n % KEYS, at, 150, n // 3 % 2 * n % 6, 30) for n, at in starts]
        self._fleet = Fleet(KEYS, seed=seed, faults=faults)
        self._aside = set()
        self.steps = self._untidy(steps)
        self.verdicts = dict(self._verdicts(faults, verdicts))

    def undisturbed(self):
        """What one pipeline makes of it all, with no Kafka and no stored state."""
        settings, mutes, start = self.settings, [], 0
        alerts, scores, rejected = [], Counter(), Counter()
        with closing(build_pipeline(settings, settings.feeds)) as pipeline:
            for number, (end, control) in enumerate([*self.verdicts.items(), (None, None)]):
                batch, unread = self._decode([*chain(*self.steps[start:end])])
                outcome, start = pipeline.process(batch), end
                alerts += outcome.alerts
                scores.update(message.value for message in score_messages("", outcome))
                rejected.update(unread)
                if control and control.action == "mute":
                    span = control.start, control.end
                    mutes.append(Mute(control.pattern, *span, control.channel, number))
                    pipeline.set_mutes(mutes)
                if control:
                    alerts += pipeline.judge(control.pattern, control.verdict, number)
            records = {each.key: each.records for each in pipeline.status()}
        return Results(alerts, scores, rejected, records)

    def certain(self, scores):
        """Less those of a pair's records that may be set aside, as late or as ending a pause.

        They are scored as they come, so it matters how far the other feed has been read.
        """
        if self.path != "pair":
            return scores

        def aside(score):
            return (score["key"], micros(datetime.fromisoformat(score["time"]))) in self._aside

        return Counter(each for each in scores.elements() if not aside(json.loads(each)))

    def _decode(self, messages):
        batches, unread = [], []
        for feed, topic in enumerate(self.settings.feeds):
            order = np.array([n for n, each in enumerate(messages) if each.topic == topic])
            _, keys, values, *_ = map(list, zip(*(messages[n] for n in order), strict=True))
            zeros = np.zeros(len(order), np.int32)
            given = Messages(topic, keys, values, zeros, order, zeros.astype(np.int64))
            batch, rejects = Decoder(self.settings).decode(given)
            batches.append(replace(batch, feed=np.full(len(batch), feed, np.int8)))
            unread += [values[reject.position] for reject in rejects]
        batch = Batch.join(batches)
        return batch.take(np.argsort(batch.offset, kind="stable")), unread

    def _untidy(self, steps):
        dice, fleet, due = self._dice, self._fleet, defaultdict(list)
        values = fleet.next(steps).values.reshape(steps, KEYS, -1)
        for key in range(KEYS):
            for start in range(dice.randrange(200, 500), steps, 400):
                spell = values[start : start + dice.randrange(10, 80), key]
                match dice.choice(["gap", "stop", "dead sensor"]):
                    case "gap":
                        spell[:] = np.nan
                        # The first of each feed after it, should the very first be lost.
                        after = range(start + len(spell), start + len(spell) + 5)
                        self._aside |= {(fleet.keys[key], fleet.time_of(n)) for n in after}
                    case "stop":
                        spell[:, [0, 3, 4]] = 0
                    case "dead sensor":
                        spell[:, dice.randrange(len(fleet.channels))] = np.nan
        for step, rows in enumerate(values):
            for key, row in zip(fleet.keys, rows, strict=True):
                if np.isnan(row).all():
                    continue
                if dice.random() < 0.02:
                    row[dice.randrange(len(row))] = dice.choice([np.nan, -1, 65535])
                for message in self._messages(key, fleet.time_of(step) // 1000, row.tolist()):
                    lost, repeated, late = (dice.random() < 0.01 for _ in range(3))
                    for _ in range(0 if lost else 1 + repeated):
                        due[step + late * dice.randint(1, 30)].append(message)
                        if late:
                            self._aside.add((key, fleet.time_of(step)))
                        late = True  # the copy
            if dice.random() < 0.05:
                junk = dice.choice([b'{"time": %d', b"\xff\xfe%d", b'{"note": "no. %d"}']) % step
                feed, key = dice.choice(self.settings.feeds), dice.choice(fleet.keys)
                due[step].append(OutMessage(feed, key.encode(), junk))
        return [due[step] for step in range(steps)]

    def _messages(self, key, time, row):
        readings = list(zip(self._fleet.channels, row, strict=True))
        match self.path:
            case "flat":
                bodies = [dict(readings)]
            case "pair":
                bodies = [dict(readings[:4]), dict(readings[4:])]
            case "tags":
                qualities = self._dice.choices([192, 0], [200, 1], k=len(readings))
                bodies = [
                    {"machine": key, "tag": tag, "value": value, "quality": quality}
                    for (tag, value), quality in zip(readings, qualities, strict=True)
                ]
        feeds = self.settings.feeds
        for n, body in enumerate(bodies):
            value = msgspec.json.encode({"time": time, **body})
            yield OutMessage(feeds[n % len(feeds)], key.encode(), value)

    def _verdicts(self, faults, count):
        """Each comes in the midst of a fault, and is about its key. An undo is of the last."""
        chosen = sorted(self._dice.sample(faults, count), key=lambda fault: fault.start)
        key = None
        for fault, (action, channel) in zip(chosen, VERDICTS, strict=False):
            step = fault.start + 60
            key = key if action == "undo" else self._fleet.keys[fault.key]
            span = self._fleet.time_of(step + 5), self._fleet.time_of(step + 200)
            yield step, Control(action, key, *span, channel, "kim", f"at {step}")
