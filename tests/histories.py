"""Simulated fleets saved as files, for the tests and the benchmarks of `replay`."""

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet


def table(batch, labels=None):
    """One feed's rows, with the columns `pump`, `time`, the channels and perhaps `label`."""
    columns = {
        "pump": pa.array(batch.keys).take(batch.key),
        "time": pa.array(batch.time, pa.timestamp("us", "UTC")),
        **dict(zip(batch.layouts[batch.layout[0]], batch.values.T, strict=False)),
    }
    return pa.table(columns if labels is None else columns | {"label": labels.astype(int)})


def save(path, batch, labels=None):
    write = pyarrow.parquet.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv
    write(table(batch, labels), path)
    return path
