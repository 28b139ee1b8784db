"""The settings of a batch: where its inputs come from, where its outputs go, and who does the work."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from adatok_cli.core.declaring import Spelling, setting
from adatok_cli.core.values import parse_percent, parse_shard

_batch = partial(Spelling, panel="Batches")


@dataclass(frozen=True, kw_only=True)
class Gathering:
    filelist: Path | None = setting(
        None, _batch("--filelist", "Read more inputs from FILE, one a line; - is stdin.", "FILE")
    )
    recursive: bool = setting(False, _batch("-r --recursive", "Look for inputs in folders and below."))


@dataclass(frozen=True, kw_only=True)
class BatchSettings(Gathering):
    output_dir: Path | None = setting(
        None, _batch("--output-dir", "Outputs lie under DIR, mirroring each input's path.", "DIR")
    )
    skip_existing: bool = setting(
        False, _batch("--skip-existing", "Skip complete outputs of the same source and settings.")
    )
    jobs: int = setting(1, _batch("-j --jobs", "Files at once, sharing --threads.", "N", least=1))
    shard: tuple[int, int] | None = setting(  # number, total
        None, _batch("--shard", "Do share I (from 0) of N.", "I/N", parse=parse_shard)
    )
    scheduler: str | None = setting(None, _batch("--scheduler", "Run the files on this Dask cluster.", "ADDRESS"))


@dataclass(frozen=True, kw_only=True)
class EncodeBatchSettings(BatchSettings):
    max_percent: float | None = setting(
        None,
        _batch(
            "--max-percent",
            "Write nothing for a source whose file would pass P% of its size.",
            "P",
            parse=parse_percent,
        ),
    )
