"""A file or standard input, perhaps gzipped, as blocks of whole lines."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from oddwatch.connectors.codecs.limits import MAX_RECORD_BYTES
from oddwatch.connectors.errors import UserError

STDIN = "-"
BLOCK_BYTES = 1 << 21


class Source:
    """The bytes of the input. A pipe gives whatever has arrived, and can be read only once."""

    def __init__(self, path: str | Path) -> None:
        piped = str(path) == STDIN
        self.name = "standard input" if piped else str(path)
        try:
            stream = sys.stdin.buffer if piped else open(path, "rb")  # noqa: SIM115
        except OSError as error:
            raise UserError(f"Cannot read {self.name}: {error.strerror}.") from None
        self.stream = cast(io.BufferedReader, stream)
        self.rereadable = not piped and self.stream.seekable()
        self.magic = self.stream.peek(4)[:4]
        self._piped = piped
        self._size = os.path.getsize(path) if self.rereadable else 0
        self.progress = 0.0 if self.rereadable else None

    def blocks(self, encoding: str) -> Iterator[str]:
        """From the start. A line far over the record limit comes cut short, still over it."""
        if self.rereadable:
            self.stream.seek(0)
        stream = (
            gzip.GzipFile(fileobj=self.stream) if self.magic[:2] == b"\x1f\x8b" else self.stream
        )
        read = stream.read if self.rereadable else stream.read1
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
        rest = ""
        try:
            while data := read(BLOCK_BYTES):
                if self._size:
                    self.progress = min(1.0, self.stream.tell() / self._size)
                lines, newline, tail = decoder.decode(data).rpartition("\n")
                if newline:
                    yield f"{rest}{lines}\n"
                    rest = ""
                if len(rest) <= MAX_RECORD_BYTES:
                    rest += tail
            if rest := rest + decoder.decode(b"", final=True):
                yield f"{rest}\n"
        except UnicodeError:
            raise UserError(
                f"{self.name} is not {encoding.removesuffix('-sig')} text. Save it as CSV in "
                "UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"Cannot read {self.name}: {error}.") from None

    def close(self) -> None:
        if not self._piped:
            self.stream.close()
