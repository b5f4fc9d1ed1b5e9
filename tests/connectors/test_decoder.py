import base64
import json
import random
from datetime import UTC, datetime

import numpy as np
import pytest

from benchmarks.shapes import SHAPES, Row, avro_schema, framed, mock_registry
from oddwatch.connectors.batch import SECOND, Messages
from oddwatch.connectors.codecs import cache
from oddwatch.connectors.codecs.avro import RegistryUnavailable
from oddwatch.connectors.codecs.decoder import MIN_BYTES, Decoder
from oddwatch.connectors.codecs.limits import MAX_DEPTH, MAX_FIELDS, MAX_NAME, MAX_RECORD_BYTES
from oddwatch.connectors.codecs.parser import Parser
from oddwatch.connectors.input_settings import InputSettings

T = 1_700_000_000
BROKER = 5


def messages(values, keys=None, first=0):
    values = [v if v is None or isinstance(v, bytes) else json.dumps(v).encode() for v in values]
    offset = np.arange(first, first + len(values))
    clock = np.full(len(values), BROKER * SECOND)
    return Messages(
        "t", keys or [b"p"] * len(values), values, offset.astype("i4") % 3, offset, clock
    )


def rows(batch):
    """(offset, key, seconds, state, values) of each row, with None for NaN."""
    return [
        (
            int(batch.offset[row]),
            batch.keys[batch.key[row]],
            batch.time[row] / SECOND,
            batch.states[batch.state[row]],
            {
                name: None if np.isnan(value) else float(value)
                for name, value in zip(batch.layouts[batch.layout[row]], values, strict=False)
            },
        )
        for row, values in enumerate(batch.values)
    ]


def decode(value, message_key=b"p", **settings):
    """What one message gives: the same alone, and among many like it."""
    decoder = Decoder(InputSettings(**settings))
    batch, rejects = decoder.decode(messages([value], [message_key]))
    found = [row[1:] for row in rows(batch)]
    if len(str(value)) < 100_000:
        many = 3 + 2 * MIN_BYTES // len(str(value))
        crowd, crowd_rejects = decoder.decode(messages([value] * many, [message_key] * many))
        assert [row[1:] for row in rows(crowd)] == found * many
        assert [reject[1:] for reject in crowd_rejects] == [reject[1:] for reject in rejects] * many
    return found, rejects


def values(value, **settings):
    found, rejects = decode(value, **settings)
    assert not rejects
    return [row[-1] for row in found]


def refusal(value, **settings):
    found, (reject,) = decode(value, **settings)
    assert not found
    return f"{reject.reason}: {reject.detail}"


def test_numbers_strings_booleans_and_missing_values():
    record = {"a": 1, "b": "2.5", "c": True, "d": None, "e": "Bad", "note": "hi", "lot": "12_3"}
    assert values(record) == [{"a": 1, "b": 2.5, "c": 1, "d": None, "e": None}]
    huge = b'{"a": NaN, "b": -Infinity, "c": 1e999, "d": 1%s, "e": 1e30}' % (b"0" * 400)
    assert values(huge) == [{"a": None, "b": None, "c": None, "d": None, "e": 1e30}]


def test_ids_are_left_out_unless_asked_for():
    record = {"id": 1, "deviceId": 2, "msg_id": 3, "seq": 4, "Id": 5, "humid": 6, "fluid": 7}
    assert values(record) == [{"Id": 5, "fluid": 7, "humid": 6}]
    assert values(record, channel=["seq"]) == [{"seq": 4}]


def test_paths_patterns_label_state_and_a_key_of_several_fields():
    record = {
        "meta": {"site": "north", "unit": 7, "at": T, "mode": "run"},
        "data": {"vib": [1, 2], "flow [m3/h]": 3, "raw_a": 4, "fault": 1},
        "debug": {"heap": 5},
    }
    found, _ = decode(
        record,
        key=["meta.site", "unit"],
        time="meta.at",
        state="MODE",
        label="fault",
        ignore=["raw_*", "debug", "flow [m3/h]"],
    )
    assert found == [("north/7", T, "run", {"data.vib.0": 1, "data.vib.1": 2})]


def test_a_list_on_the_path_of_the_time_holds_records():
    record = {"pump": "x", "samples": [{"t": T, "a": 1}, {"t": T + 1, "a": 2}]}
    found, _ = decode(record, key=["pump"], time="samples.t")
    assert found == [("x", T, "", {"samples.a": 1}), ("x", T + 1, "", {"samples.a": 2})]
    assert values({"a": 1, "alarms": [{"code": 3}]}) == [{"a": 1, "alarms.0.code": 3}]


def test_a_record_without_a_key_names_the_settings():
    assert "--key" in refusal({"a": 1}, message_key=None)
    assert refusal({"a": 1, "pump": None}, key=["pump"]).startswith("no_key")
    assert decode({"a": 1}, None, one_sensor=True)[0] == [("sensor", BROKER, "", {"a": 1})]


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("Süd".encode(), "Süd"),
        (b'"p-1"', "p-1"),
        (b'{"schema": {"type": "string"}, "payload": "p-1"}', "p-1"),
        (b'{"site": "n", "pump": 1}', "n/1"),
        (b"\0\0\0\t", "0x00000009"),
    ],
)
def test_message_keys_as_converters_write_them(key, name):
    assert decode({"a": 1}, key)[0][0][0] == name


def test_rekeys_only_where_the_key_is_not_the_message_key():
    assert not Decoder(InputSettings()).rekeys
    assert not Decoder(InputSettings(tag="tag")).rekeys
    assert Decoder(InputSettings(key=["pump"])).rekeys
    assert Decoder(InputSettings(one_sensor=True)).rekeys
    assert Decoder(InputSettings(tag="_key", tag_pattern="{key}/{tag}")).rekeys


@pytest.mark.parametrize(
    ("time", "settings"),
    [
        *((T * 10**n + 10**n // 2 if n else T + 0.5, {}) for n in (0, 3, 6, 9)),
        (f"{T}500", {}),
        ("2023-11-14T22:13:20.5Z", {"timezone": "Asia/Tokyo"}),
        ("2023-11-14T22:13:20.5000001Z", {}),
        ("2023-11-14 23:13:20.500+01:00", {}),
        ("2023-11-14 23:13:20.5", {"timezone": "Europe/Berlin"}),
        ("2023/11/14 17:13:20.5 -0500", {}),
        ("14.11.2023 23:13:20,5 CET", {}),
        ("11/14/23 10:13:20.5 PM", {}),
        ("14-Nov-2023 22:13:20.5", {}),
        ("Tue Nov 14 22:13:20.5 UTC 2023", {}),
        (25569 + (T + 0.5) / 86400, {"time_unit": "excel"}),
        ("20231114221320.5", {"time_format": "%Y%m%d%H%M%S.%f"}),
    ],
)
def test_times(time, settings):
    assert decode({"Timestamp": time, "a": 1}, **settings)[0] == [("p", T + 0.5, "", {"a": 1})]


@pytest.mark.parametrize(
    "time", [None, "soon", "22:13", "Nov 2023", 1e300, "2023-11-14 25:00", "9999-01-01"]
)
def test_what_is_no_time_is_rejected(time):
    assert refusal({"ts": time, "a": 1}).startswith("bad_time")


def test_an_ambiguous_date_names_the_setting():
    record = {"time": "01/02/2024 00:00", "a": 1}
    assert "--date-order" in refusal(record)
    assert decode(record, date_order="dmy")[0][0][1] == datetime(2024, 2, 1, tzinfo=UTC).timestamp()


def test_telegraf_tags_are_no_channels_and_measurements_keep_their_names():
    metrics = [
        {"name": name, "tags": {"rack": "12"}, "fields": {"used": 1}, "timestamp": T}
        for name in ("mem", "disk")
    ]
    assert values({"metrics": metrics}) == [{"mem.used": 1}, {"disk.used": 1}]


def test_influx_escapes_suffixes_and_a_bad_line_among_good_ones():
    lines = (
        b"# comment\n"
        rb'my\ pump,m=a\,b\=c,z=1 x\ y=1i,u=2u,on=T,s="p,q=\"r\" ' + b'\n",f=-1e3 '
        + b"%d\r\n" % (T * 10**9) + b"broken x=\npump,m=d f=.5"
    )  # fmt: skip
    found, rejects = decode(lines, key=["m"])
    first = {"my pump.f": -1000, "my pump.on": 1, "my pump.u": 2, "my pump.x y": 1}
    assert found == [("a,b=c", T, "", first), ("d", BROKER, "", {"pump.f": 0.5})]
    assert [reject.reason for reject in rejects] == ["malformed"]


def test_connect_decimals():
    field = {"field": "a", "name": "org.apache.kafka.connect.data.Decimal"}
    schema = {"type": "struct", "fields": [field | {"parameters": {"scale": "2"}}]}
    digits = base64.b64encode((-1234).to_bytes(2, signed=True)).decode()
    assert values({"schema": schema, "payload": {"a": digits, "b": 1}}) == [{"a": -12.34, "b": 1}]


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ("q", True, False),
        ("quality", 192, 0),
        ("quality", "GOOD", "Uncertain"),
        ("StatusCode", 0, 0x80000000),
        ("StatusCode", {"Symbol": "Good"}, {"Symbol": "BadTimeout"}),
    ],
)
def test_quality_flags(field, good, bad):
    assert values({"tag": "a", "value": 1, field: good}, tag="tag") == [{"a": 1}]
    assert refusal({"tag": "a", "value": 1, field: bad}, tag="tag").startswith("bad_quality")


def test_tags_can_be_ignored_be_the_state_or_be_named_by_the_key():
    readings = [{"tag": t, "v": v, "q": 0} for t, v in (("a", 1), ("junk", 2), ("mode", "run"))]
    found, _ = decode(readings, tag="tag", ignore=["junk"], state="mode", good_quality=["0"])
    assert [row[2:] for row in found] == [("", {"a": 1}), ("run", {})]
    settings = {"tag": "_key", "tag_pattern": "plant/*/{key}/{tag}"}
    assert decode(b"2.5", b"plant/hall/p7/flow", **settings)[0] == [
        ("p7", BROKER, "", {"flow": 2.5})
    ]
    assert refusal(b"2.5", message_key=b"other", **settings).startswith("no_tag")


def nest(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


PAST_A_LIMIT = {
    "too_large": b'{"a": 1, "b": "%s"}' % (b"x" * MAX_RECORD_BYTES),
    "too_deep": nest(MAX_DEPTH + 1),
    "too_deep: a record": b"[" * 500_000,
    "too_many_fields": {f"c{n}": n for n in range(MAX_FIELDS + 1)},
    "name_too_long": {"c" * (MAX_NAME + 1): 1},
    "empty": None,
    "empty: the message": b"[%s]" % (b" " * 50),
    "malformed": b"\xff\xfe",
    "malformed: a record must be an object": b"42",
    "no_channels": {"note": "hi"},
    "unknown_schema": b"\0\0\0\0\1\2",
}


@pytest.mark.parametrize("reason", PAST_A_LIMIT)
def test_refusals(reason):
    assert refusal(PAST_A_LIMIT[reason]).startswith(reason)


def test_records_at_the_limits_are_read():
    assert len(values({f"c{n}": n for n in range(MAX_FIELDS)})[0]) == MAX_FIELDS
    assert values(nest(MAX_DEPTH)) == [{".".join("a" * MAX_DEPTH): 1}]
    assert refusal({"a": 1}, message_key=b"k" * (MAX_NAME + 1)).startswith("name_too_long")


def test_a_cache_starts_afresh_when_full():
    memo = cache.Cache(str, lambda _: cache.CAPACITY // 10)
    assert [memo[n] for n in range(100)] == [str(n) for n in range(100)]
    assert len(memo) <= 11


@pytest.fixture(scope="module")
def registry():
    with mock_registry({1: avro_schema(["a", "b"]), 2: avro_schema(["c"])}) as server:
        yield server


def test_avro_follows_a_change_of_schema_and_asks_once_for_each(registry):
    old = framed(1, avro_schema(["a", "b"]), {"time": T * 1000, "a": 1, "b": None})
    new = framed(2, avro_schema(["c"]), {"time": T * 1000, "c": 3})
    decoder = Decoder(InputSettings(schema_registry=registry.url, schema_registry_auth="u:p"))
    registry.requests.clear()
    batch, rejects = decoder.decode(messages([old, new, old, b"\0\0\0\0\x09", old[:-3]]))
    assert [row[-1] for row in rows(batch)] == [{"a": 1, "b": None}, {"c": 3}, {"a": 1, "b": None}]
    assert [reject[:2] for reject in rejects] == [(3, "unknown_schema"), (4, "malformed")]
    assert registry.requests == ["Basic dTpw"] * 3


@pytest.mark.parametrize("status", [503, 401, 404])
def test_a_registry_that_is_down_rejects_nothing(registry, monkeypatch, status):
    polled = messages([framed(2, avro_schema(["c"]), {"time": T * 1000, "c": 3})])
    decoder = Decoder(InputSettings(schema_registry=registry.url))
    with monkeypatch.context() as patch:
        patch.setattr(registry, "outage", status)
        with pytest.raises(RegistryUnavailable, match=str(status)):
            decoder.decode(polled)
    assert rows(decoder.decode(polled)[0]) == [(0, "p", T, "", {"c": 3})]


def test_avro_references_and_json_under_a_schema(registry):
    inner = {"type": "record", "name": "Inner", "fields": [{"name": "a", "type": "int"}]}
    outer = {"type": "record", "name": "Outer", "fields": [{"name": "m", "type": "Inner"}]}
    reference = {"name": "Inner", "subject": "in/ner", "version": 1}
    registry.entries["/subjects/in%2Fner/versions/1"] = {"schema": json.dumps(inner)}
    registry.entries["/schemas/ids/3"] = {"schema": json.dumps(outer), "references": [reference]}
    registry.entries["/schemas/ids/4"] = {"schema": "{}", "schemaType": "JSON"}
    assert values(framed(3, inner, {"a": 4}), schema_registry=registry.url) == [{"m.a": 4}]
    assert values(b'\0\0\0\0\4{"a": 1}', schema_registry=registry.url) == [{"a": 1}]


@pytest.mark.parametrize("field", [["null", "R"], {"type": "array", "items": "null"}, "nonsense"])
def test_a_schema_that_could_hang_the_reader_is_refused(registry, field):
    schema = {"type": "record", "name": "R", "fields": [{"name": "a", "type": field}]}
    registry.entries["/schemas/ids/5"] = {"schema": json.dumps(schema)}
    assert refusal(b"\0\0\0\0\5\0", schema_registry=registry.url).startswith("unknown_schema")


def sample(rng):
    return [
        Row(f"p{n % 3}", T + n // 3, {"a": round(rng.random(), 3), "b": rng.random()})
        for n in range(150)
    ]


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "Avro"])
def test_regular_text_is_never_read_one_message_at_a_time(name, monkeypatch):
    keys, payloads = zip(*SHAPES[name].write(sample(random.Random(0))), strict=True)
    monkeypatch.delattr(Parser, "records")
    batch, _ = Decoder(InputSettings(**SHAPES[name].settings)).decode(
        messages(payloads, list(keys))
    )
    assert np.isfinite(batch.values).sum() >= 295


ODD_CELLS = [None, True, "", "x", "1.5", " 2 ", "nan", "1e999", "0x1", "Bad", 10**30, -0.0, [], {}]
ODD_CELLS += [[1], {"a": 1}, [{"a": 1}], "2024-02-30", "2024-01-02", "2024-01-02 03:04", "x" * 300]
ODD_BYTES = [b"", b"\\", b'"', b" ", b",", b"=", b"\n", b"\0", b"\xff", b"{", b"]", b"9" * 25, b"-"]
ODD_BYTES += [b"\\ud800", b"e", b".", b":"]


def damage(rng, payload):
    if payload[:1] == b"{" and rng.random() < 0.6:
        node = document = json.loads(payload)
        while True:
            name = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not isinstance(node[name], dict | list) or rng.random() < 0.1:
                break
            node = node[name]
        node[name] = rng.choice(ODD_CELLS)
        if rng.random() < 0.2:
            del node[name]
        return json.dumps(document).encode()
    at = rng.randrange(len(payload))
    return payload[:at] + rng.choice(ODD_BYTES) + payload[at + rng.choice([0, 1, 1, 4, 999]) :]


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("seed", range(4))
def test_no_bytes_crash_the_decoder_or_change_a_neighbour(name, seed, registry):
    rng = random.Random(seed)
    keys, payloads = zip(*SHAPES[name].write(sample(rng)), strict=True)
    payloads = [damage(rng, payload) if rng.random() < 0.3 else payload for payload in payloads]
    keys = [damage(rng, key) if key and rng.random() < 0.05 else key for key in keys]
    settings = InputSettings(**SHAPES[name].settings, schema_registry=registry.url)
    batch, rejects = Decoder(settings).decode(messages(payloads, keys))

    decoder, expected, expected_rejects = Decoder(settings), [], []
    for n in reversed(range(len(keys))):
        alone, refused = decoder.decode(messages([payloads[n]], [keys[n]], first=n))
        assert len(alone) or refused
        expected[:0] = rows(alone)
        expected_rejects[:0] = [reject._replace(position=n) for reject in refused]
    assert rows(batch) == expected
    assert rejects == expected_rejects
    assert (batch.partition == batch.offset % 3).all()


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "Avro"])
def test_a_crowd_of_one_damaged_message_reads_as_it_does_alone(name):
    rng = random.Random(1)
    key, payload = next(SHAPES[name].write(sample(rng)[:3]))
    for _ in range(25):
        found, rejects = decode(damage(rng, payload), key, **SHAPES[name].settings)
        assert found or rejects


def spelled_number(rng):
    digits = "".join(rng.choices("0123456789", k=rng.choice([1, 2, 5, 14, 15, 16, 17, 19, 20, 45])))
    point = rng.randrange(len(digits) + 2)
    text = digits if point > len(digits) else f"{digits[:point]}.{digits[point:]}"
    power = rng.choice(["", "", "", "", "e5", "E-07", "e+22", "e-300", "e999", "e", "i", "u"])
    return (rng.choice(["", "", "", "-", "+"]) + text + power).encode()


@pytest.mark.parametrize(
    "message",
    [
        b'{"m": %s, "time": %s, "a": %s}',
        b'{"m": "%s", "time": "%s", "a": "%s"}',
        b'{"m": %s, "s": [{"time": %s, "a": 1}, {"time": 7, "a": 2}], "a": %s}',
        b"pump,m=%s time=%s,a=%s",
        b"pump,m=%s a=%s %s\n",
    ],
)
def test_a_template_reads_numbers_to_the_last_digit_as_the_parser_does(message):
    rng = random.Random(0)
    parts = [[spelled_number(rng) if n % 3 == j else b"12" for j in range(3)] for n in range(1500)]
    payloads = [message % (b"1", b"2", b"3")] + [message % tuple(each) for each in parts]
    settings = InputSettings(key=["m"], time="s.time" if b"[" in message else None)
    batch, rejects = Decoder(settings).decode(messages(payloads))

    decoder = Decoder(settings)
    alone = [decoder.decode(messages([each], first=n)) for n, each in enumerate(payloads)]
    assert rows(batch) == [row for each, _ in alone for row in rows(each)]
    assert [reject[1:] for reject in rejects] == [r[1:] for _, some in alone for r in some]
    assert len(batch) > 500
