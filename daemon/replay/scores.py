"""The scores file, written a column at a time."""

import re
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oddwatch.connectors.files.safe_cell import safe_cell
from oddwatch.connectors.numbering import Numbering

HEADER = b"key,time,score,alert\n"
_TEXT = pa.large_string()


class ScoresWriter:
    def __init__(self, out: IO[bytes], keys: Numbering[str]) -> None:
        self._out, self._keys = out, keys
        self._cells = pa.array([], _TEXT)
        out.write(HEADER)

    def add(self, rows: NDArray[np.void]) -> None:
        """Write rows of `ledger.ROW`. One that gave no record has only its `alert`, of 0."""
        if not len(rows):
            return
        if new := self._keys.names[len(self._cells) :]:
            self._cells = pa.concat_arrays([self._cells, pa.array(map(_cell, new), _TEXT)])
        unread = ~rows["read"]
        key = self._cells.take(pa.array(rows["key"], mask=unread))
        # A fleet's rows share their times, and spelling a time is the slow part.
        times = pa.array(rows["time"], pa.timestamp("us"), mask=unread).dictionary_encode()
        iso = pc.binary_replace_slice(times.dictionary.cast(_TEXT), 10, 11, "T")
        time = pc.binary_replace_slice(iso, 26, 26, "Z").take(times.indices)
        score = pa.array(rows["score"], mask=np.isnan(rows["score"])).cast(_TEXT)
        alert = pa.array(["0\n", "1\n"], _TEXT).take(rows["alert"].astype(np.int8))
        comma, nothing = pa.scalar(",", _TEXT), pa.scalar("", _TEXT)
        lines = pc.binary_join_element_wise(key, time, score, alert, comma, null_handling="replace")
        text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), nothing)
        self._out.write(text[0].as_buffer())
        self._out.flush()


def _cell(key: str) -> str:
    # pyarrow's CSV writer would quote every key and every time, or none.
    key = safe_cell(key)
    return key if re.fullmatch(r"[\w./:-]*", key) else '"' + key.replace('"', '""') + '"'
