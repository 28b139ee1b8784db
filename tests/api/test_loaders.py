import io
import os
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from backbones.tiny_models import save_diffusers
from torch.utils.data import DataLoader

from adatok_cli import Codec, TokenDataset, read_random_window, read_tokens
from adatok_cli.core.errors import DamagedFileError, UsageError

FRAMES = 23


def video(frames=FRAMES):
    noise = torch.randint(256, (3, frames, 16, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    noise[..., :16] = 90
    return noise


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """It restarts every ten frames."""
    path = tmp_path_factory.mktemp("tokens") / "clip.mp4.adatok"
    path.write_bytes(Codec(exact=True, restart_seconds=1).encode(video(), fps=10))
    return path


def first_frame(clip):
    return clip.frame_bounds[0]


def assert_same(clip, other):
    assert torch.equal(clip.tokens, other.tokens) and torch.equal(clip.mask, other.mask)
    assert (clip.frame_bounds, clip.context.restarts) == (other.frame_bounds, other.context.restarts)


def trickling(data):
    """It has only `read`, which gives less than was asked for."""
    file = io.BytesIO(data)
    return SimpleNamespace(read=lambda count: file.read(min(count, 100)))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("start", "frames"), [(0, None), (12, 10), (20, 100)])
def test_a_stream_gives_what_a_file_gives(exact, start, frames):
    data = Codec(exact=exact, restart_seconds=1).encode(video(), fps=10)
    assert_same(read_tokens(trickling(data), start, frames), read_tokens(data, start, frames))


def test_members_of_a_tar_stream_are_read(path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as shard:
        shard.add(path, "a"), shard.add(path, "b")
    with tarfile.open(fileobj=trickling(archive.getvalue()), mode="r|") as shard:
        first, second = (read_tokens(shard.extractfile(member), 8, 4) for member in shard)
    assert first.context.restarts == (0, 2)
    assert_same(first, read_tokens(path, 8, 4))
    assert_same(second, first)


def test_a_range_does_not_wait_for_the_end_of_a_pipe():
    data = Codec(exact=True, restart_seconds=1).encode(torch.zeros(3, FRAMES, 16, 16, dtype=torch.uint8), fps=10)
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb", buffering=0) as producer:
        producer.write(data[:-40])
        assert read_tokens(pipe, 2, 5).frame_bounds == [2, 3, 4, 5, 6, 7]


def test_a_stream_that_is_cut_short_or_too_short_is_an_error(path):
    with pytest.raises(DamagedFileError):
        read_tokens(trickling(path.read_bytes()[:-200]))
    with pytest.raises(UsageError, match="has 23 frames"):
        read_tokens(trickling(path.read_bytes()), start=23)
    with path.open() as text, pytest.raises(UsageError, match="binary"):
        read_tokens(text)


def test_a_window_may_begin_anywhere_that_it_fits(path):
    windows = [read_random_window(path, 19, seed) for seed in range(40)]
    assert set(map(first_frame, windows)) == {0, 1, 2, 3, 4}
    for window in windows:
        assert_same(window, read_tokens(path, first_frame(window), 19))
    assert_same(read_random_window(path, 100), read_tokens(path))


def test_windows_of_a_video_model_have_equally_many_steps(tmp_path):
    codec = Codec(backbone=save_diffusers("AutoencoderKLHunyuanVideo", tmp_path), device="cpu")
    data = codec.encode(video(17))
    bounds = {tuple(read_random_window(data, 8, seed).frame_bounds) for seed in range(30)}
    assert bounds == {(0, 1, 5, 9), (1, 5, 9), (5, 9, 13), (9, 13, 17)}


def test_seeded_windows_follow_the_seed_and_epoch_whatever_the_workers(path):
    def epochs(seed, **options):
        dataset = pickle.loads(pickle.dumps(TokenDataset([path] * 8, frames=4, random_window=True, seed=seed)))
        loader, starts = DataLoader(dataset, batch_size=None, collate_fn=first_frame, **options), []
        for epoch in range(2):
            dataset.set_epoch(epoch)
            starts.append(list(loader))
        return starts

    first, second = epochs(7)
    assert first != second and len(set(first)) > 1
    assert epochs(7, num_workers=2, persistent_workers=True, timeout=60) == [first, second] != epochs(8)


def test_unseeded_windows_differ_by_worker_and_epoch_and_follow_torchs_seed(path):
    def epochs():
        dataset = TokenDataset([path] * 12, frames=4, random_window=True)
        loader = DataLoader(dataset, batch_size=None, collate_fn=first_frame, num_workers=2, timeout=60)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return [list(loader), list(loader)]

    first, second = epochs()
    assert first != second and first[::2] != first[1::2]
    assert epochs() == [first, second]


@pytest.mark.parametrize(
    "options",
    [
        {"random_window": True},
        {"random_window": True, "frames": 4, "start": 2},
        {"random_window": True, "frames": 4, "seed": -1},
        {"frames": 4, "seed": 0},
    ],
)
def test_a_window_that_makes_no_sense_is_refused(path, options):
    with pytest.raises(UsageError):
        TokenDataset(path, **options)


def test_the_example_reads_every_clip_of_its_shards(path, tmp_path):
    for index in range(2):
        with tarfile.open(tmp_path / f"shard-{index}.tar", "w") as shard:
            for name in ("./a.mp4.adatok", "./a.mkv.adatok", "./b/1.adatok"):
                shard.add(path, name)
    example = Path(__file__).parents[2] / "examples/read_shards.py"
    done = subprocess.run([sys.executable, example, "shard-{0..1}.tar"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert sum(int(line.split()[0]) for line in done.stdout.splitlines()) == 6
