import random
from contextlib import suppress

import pytest

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.files import source

RANGE = "1970-01-01T00:00:00Z,1970-01-02T00:00:00Z"
COLUMNS = "_value,_field,_measurement,machine"


def table(*rows, columns=COLUMNS, kind="double", default="", annotated=True):
    annotations = (
        "#group,false,false,true,true,false,false,true,true,true\r\n"
        f"#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,{kind},"
        f"string,string,string\r\n#default,_result,,,,,,,,{default}\r\n"
    )
    lines = "".join(f",,0,{RANGE},1970-01-01T00:00:0{time}Z,{rest}\r\n" for time, rest in rows)
    return f"{annotations * annotated},result,table,_start,_stop,_time,{columns}\r\n{lines}\r\n"


def readings(found):
    assert not found.rejects
    return [(row[1], row[2], row[-1]) for row in found.rows]


@pytest.mark.parametrize("annotated", [True, False])
def test_each_table_is_read_under_its_own_header(read, annotated):
    text = table((1, "1.5,flow,pumps,p1"), (3, "2.5,flow,pumps,p1"), annotated=annotated)
    other = "machine,_measurement,_field,_value"
    text += table((2, "p2,pumps,on,true"), columns=other, kind="boolean", annotated=annotated)
    assert readings(read(text, key=["machine"])) == [
        ("p1", 1, {"flow": 1.5}),
        ("p2", 2, {"on": 1}),
        ("p1", 3, {"flow": 2.5}),
    ]


def test_an_empty_cell_takes_its_default(read):
    found = read(table((1, "1.5,flow,pumps,"), default="p9"), key=["machine"])
    assert readings(found) == [("p9", 1, {"flow": 1.5})]


def test_fields_of_one_name_in_two_measurements_stay_apart(read):
    found = read(table((1, "60,temp,motor,p1"), (2, "20,temp,room,p1")))
    assert found.values == [{"temp": 60}, {"room.temp": 20}]


def test_the_table_number_of_a_pivoted_query_is_no_channel(read):
    found = read(table((1, "pumps,p1,1.5,4"), columns="_measurement,machine,flow,bar"))
    assert readings(found) == [("sensor", 1, {"bar": 4, "flow": 1.5})]


def test_settings_that_name_its_columns_still_apply(read):
    text = table((1, "1.5,flow,pumps,p1"))
    found = read(text, key=["table", "_field"], time="_time", ignore=["_start", "_stop"])
    assert readings(found) == [("0/flow", 1, {"_value": 1.5})]


def test_an_export_cut_short_by_an_error_says_so(read):
    error = "#datatype,string,long\r\n,error,reference\r\n,out of memory,576\r\n"
    found = read(table((1, "1.5,flow,pumps,p1")) + error)
    assert readings(found) == [("sensor", 1, {"flow": 1.5})]
    assert "out of memory" in found.notes


@pytest.mark.parametrize("between", ['","', '";"', '", "'])
def test_an_export_saved_again_reads_the_same(read, between):
    lines = table((1, "1.5,flow,pumps,p1")).split()
    found = read("".join(f'"{line.replace(",", between)}"\n' for line in lines), key=["machine"])
    assert readings(found) == [("p1", 1, {"flow": 1.5})]


@pytest.mark.parametrize("seed", range(6))
def test_columns_in_any_order_read_the_same(read, seed):
    text = table((1, "1.5,flow,turntable,p1")) + table((2, "4,bar,turntable,"), default="p2")
    order = random.Random(seed).sample(range(10), 10)
    lines = (",".join(line.split(",")[n] for n in order) for line in text.split())
    found = read("\n".join(lines) + "\n", key=["machine"])
    assert readings(found) == [("p1", 1, {"flow": 1.5}), ("p2", 2, {"bar": 4})]


def test_a_damaged_export_accounts_for_each_row_or_gives_a_clear_error(read, monkeypatch):
    chance = random.Random(0)
    text = "".join(
        table((1, f"1,f{n},pumps,p1"), (2, f"2,f{n},pumps,"), default="p2") for n in "abc"
    )
    for _ in range(60):
        monkeypatch.setattr(source, "BLOCK_BYTES", chance.choice([400, 1 << 20]))
        at, junk = chance.randrange(len(text)), chance.choice(["", '"', "\n", ",", "#", "\0"])
        with suppress(UserError):
            found = read(text[:at] + junk + text[at + chance.choice([0, 1, 9]) :], key=["machine"])
            offsets = [row[0] for row in found.rows] + [position for position, _ in found.rejects]
            assert sorted(offsets) == list(range(len(offsets)))
