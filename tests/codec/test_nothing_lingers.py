"""The command line seldom runs the collector, so whatever holds pictures must go without it."""

import gc

import pytest
from clips import make_clip, tone

from adatok_cli.codec.decoder import decode_file
from adatok_cli.codec.encoder import encode_file
from adatok_cli.comparison import compare
from adatok_cli.core.settings import DecodeSettings, EncodeSettings


@pytest.mark.parametrize("duration_seconds", [None, 0.5])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_no_decoder_or_picture_is_left_in_a_cycle(tmp_path, name, duration_seconds):
    source, file = make_clip(tmp_path / name, extras=[tone()]), tmp_path / "a.adatok"
    decoding = DecodeSettings(fast=True)

    def work():
        encode_file(source, file, EncodeSettings(duration_seconds=duration_seconds), force=True)
        decode_file(file, tmp_path / "b.mp4", decoding, force=True)
        compare(source, file, decoding)

    work()  # compiling leaves cycles of its own
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        work()
        gc.collect()
        kinds = {type(each).__name__ for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not kinds & {"VideoCodecContext", "VideoFrame", "Graph", "Frame", "Picture"}
