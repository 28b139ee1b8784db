"""Read random windows of tokens from tar shards, through WebDataset (pip install webdataset).

    tar -cf shard-000.tar -C tokens .
    python examples/read_shards.py "shard-{000..015}.tar"

WebDataset takes what follows the first dot of a name as a field's key, so clip.mp4.adatok is the field "mp4.adatok".
"""

import argparse
from collections.abc import Iterable, Iterator
from functools import partial

from torch.utils.data import DataLoader
from webdataset import WebDataset

from adatok_cli import AdatokError, Tokens, pack, read_random_window


def windows(samples: Iterable[dict], frames: int) -> Iterator[Tokens]:
    for sample in samples:
        for key, data in sample.items():
            if key.endswith("adatok"):
                yield read_random_window(data, frames)


def main(shards: str, frames: int) -> None:
    # Shuffle first, while the clips are still small. Each worker takes whole shards, so one may be left with none.
    clips = WebDataset(shards, shardshuffle=100, empty_check=False).shuffle(1000)
    for batch in DataLoader(clips.compose(partial(windows, frames=frames)), 8, num_workers=2, collate_fn=pack):
        print(f"{len(batch)} windows, {len(batch.tokens)} kept tokens")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shards", help="a tar file, or several in WebDataset's brace notation")
    parser.add_argument("--frames", type=int, default=16)
    arguments = parser.parse_args()
    try:
        main(arguments.shards, arguments.frames)
    except (AdatokError, OSError) as error:
        raise SystemExit(str(error)) from error
