"""How long a table of 20 columns takes to load, and in how much memory.

    python benchmarks/table_loading.py --rows 1000000 10000000 --formats csv parquet

Each file is written to a temporary folder, then loaded in a fresh process with a validation share of 0.1.
The memory is that process's peak, less what it held after its imports.
"""

import argparse
import gzip
import json
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from lockgrad_cli.data import LoadOptions, Table
from lockgrad_cli.data.table.loading import load_table

FORMATS = ("csv", "csv.gz", "parquet", "jsonl")
BLOCK_ROWS = 100_000
MEGABYTE = 1e6


def blocks(rows: int) -> Iterator[pa.Table]:
    """Seventeen numbers with a few blanks, two categories and a target."""
    generator = np.random.default_rng(0)
    for start in range(0, rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, rows - start)
        columns = {
            f"n{number}": pa.array(
                generator.normal(50, 20, count).round(4), mask=generator.random(count) < 0.01
            )
            for number in range(17)
        }
        columns["colour"] = generator.choice(["red", "green", "blue"], count)
        columns["size"] = generator.choice(["small", "large"], count)
        yield pa.table(columns | {"price": generator.lognormal(5, 1, count).round(2)})


def write(path: Path, rows: int) -> None:
    if path.suffix == ".gz":
        write(path.with_suffix(""), rows)
        with path.with_suffix("").open("rb") as plain, gzip.open(path, "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)
    elif path.suffix == ".jsonl":
        with path.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for block in blocks(rows) for row in block.to_pylist())
    else:
        writer_type = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
        with writer_type(path, next(blocks(1)).schema) as writer:
            for block in blocks(rows):
                writer.write_table(block)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(path: Path) -> str:
    before, started, computed = peak_bytes(), time.perf_counter(), time.process_time()
    dataset = load_table(Table(path=path, target="price", validation=0.1), LoadOptions())
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - computed
    encoded = sum(field.nbytes for field in dataset.training.fields.values())
    sizes = (path.stat().st_size, encoded, peak_bytes() - before)
    return f"{seconds:9.1f}{cpu_seconds:9.1f}" + "".join(f"{size / MEGABYTE:12,.0f}" for size in sizes)


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--formats", choices=FORMATS, nargs="+", default=FORMATS)
    options = parser.parse_args()
    print("format          rows  seconds      CPU     file MB  encoded MB   memory MB")
    for suffix in options.formats:
        for rows in options.rows:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / f"table.{suffix}"
                in_new_process(write, path, rows)
                print(f"{suffix:8}{rows:12,}{in_new_process(measure, path)}", flush=True)


if __name__ == "__main__":
    main()
