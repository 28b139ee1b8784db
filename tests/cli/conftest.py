import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pytest

from adatok_cli.cli.app import run


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def record(self):
        (record,) = self.records
        return record


@pytest.fixture
def adatok(capsys):
    """Run a command line in this process, and check its exit code."""

    def call(*words, code=0):
        capsys.readouterr()
        result = Result(run([str(word) for word in words]), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return call


@pytest.fixture(scope="session")
def clip_template(footage, tmp_path_factory):
    """Two seconds of real footage, 96x64 at 10 frames a second, with a tone."""
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    with av.open(str(footage["carphone_pristine"])) as source, av.open(str(path), "w") as target:
        video = target.add_stream("libx264", 10, {"crf": "5"}, width=96, height=64)
        audio = target.add_stream("aac", 8000, layout="mono")
        for _, frame in zip(range(20), source.decode(video=0), strict=False):
            target.mux(video.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(width=96, height=64), "yuv420p")))
        tone = av.AudioFrame.from_ndarray(np.sin(np.arange(16000, dtype=np.float32) / 4)[None] / 4, "fltp", "mono")
        tone.sample_rate, tone.pts = 8000, 0
        target.mux([*video.encode(), *audio.encode(tone), *audio.encode()])
    return path


@pytest.fixture
def make_clips(clip_template):
    def make(*names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(clip_template, name)
        return names

    return make


@pytest.fixture
def clip(make_clips):
    return make_clips("a.mp4")[0]


@pytest.fixture
def encoded(adatok, clip):
    adatok("encode", clip, "--restart", 0.5)
    return "a.mp4.adatok"


@pytest.fixture
def pixels():
    """A video's frames as [frames, rows, columns] of YUV 4:2:0."""

    def read(path):
        with av.open(str(Path(path).absolute())) as container:
            return np.stack([frame.to_ndarray(format="yuv420p") for frame in container.decode(video=0)]).astype(int)

    return read
