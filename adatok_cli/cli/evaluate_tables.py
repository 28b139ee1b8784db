"""The rows of adatok evaluate, as a table and as CSV."""

import csv
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from adatok_cli.cli.console import csv_cell, emit_table
from adatok_cli.evaluation.rows import Filling, Row

CSV_COLUMNS = ("input", "status", *(each.name for each in fields(Row) if each.name != "features"), "error")
COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "tau": ("tau", "{:.4g}".format),
    "fill": ("fill", str),
    "keep_rate": ("kept", "{:.1%}".format),
    "bits_per_pixel": ("bits/pixel", "{:.4f}".format),
    "psnr_db": ("PSNR", "{:.2f}".format),
    "gain_db": ("over copy", "{:+z.2f}".format),
    "ssim": ("SSIM", "{:.4f}".format),
    "lpips": ("LPIPS", "{:.4f}".format),
    "fvd": ("FVD", "{:.1f}".format),
    "allocation_seconds": ("choosing", lambda seconds: f"{1000 * seconds:,.1f} ms"),
}


def csv_writer() -> Callable[[dict[str, Any]], object]:
    table = csv.DictWriter(sys.stdout, CSV_COLUMNS, extrasaction="ignore", lineterminator="\n")
    table.writeheader()
    return lambda record: table.writerow({column: csv_cell(value) for column, value in record.items()})


def print_table(clips: Sequence[tuple[str, list[Row]]]) -> None:
    records: list[dict[str, Any]] = []
    for name, rows in clips:
        copy_db = None
        for row in rows:  # at each tau, copy comes first
            copy_db = row.psnr_db if row.fill == Filling.copy else copy_db
            gain_db = None if copy_db is None or row.fill == Filling.copy else row.psnr_db - copy_db
            records.append({"input": name, "gain_db": gain_db, **row.facts(), "fill": row.label})
    shown = {key: column for key, column in COLUMNS.items() if any(record[key] is not None for record in records)}
    lines = [
        [record["input"], *("" if record[key] is None else show(record[key]) for key, (_, show) in shown.items())]
        for record in records
    ]
    emit_table([["clip", *(heading for heading, _ in shown.values())], *lines])
