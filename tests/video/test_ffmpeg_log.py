"""adatok and its host each have their own idea of PyAV's logging."""

import subprocess
import sys
import threading

import av
import pytest
from clips import make_clip, noisy

from adatok_cli.core.errors import VideoError
from adatok_cli.video.log import logged_errors
from adatok_cli.video.reader import VideoReader


@pytest.fixture(autouse=True)
def restore_logging():
    yield
    av.logging.set_level(None)


def test_importing_changes_nothing():
    script = (
        "import av, logging, adatok_cli.codec.encoder, adatok_cli.codec.decoder; log = logging.getLogger('libav');"
        "print(av.logging.get_level(), av.logging.get_skip_repeated(), log.propagate, log.handlers)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None True True []\n"


@pytest.mark.parametrize("level", [None, av.logging.PANIC, av.logging.DEBUG])
def test_damage_is_found_and_nothing_else_whatever_the_host_has_set(tmp_path, level):
    def read(path):
        with VideoReader(path, pixel_format="yuv420") as reader:
            for _ in reader:
                assert (av.logging.get_level(), av.logging.get_skip_repeated()) == (level, True)

    whole = make_clip(tmp_path / "a.mkv", 40, draw=noisy)
    (cut := tmp_path / "cut.mkv").write_bytes(whole.read_bytes()[: whole.stat().st_size * 3 // 4])
    av.logging.set_level(level)
    read(whole)
    for _ in range(2):  # the second message is a repeat
        with pytest.raises(VideoError, match="ended prematurely"):
            read(cut)


def test_the_hosts_other_threads_stay_quiet_and_their_settings_last(caplog):
    def host():
        av.logging.log(av.logging.ERROR, "theirs", "hidden")
        av.logging.set_level(av.logging.INFO)

    with logged_errors() as heard:
        (thread := threading.Thread(target=host)).start()
        thread.join()
    assert (heard, caplog.records, av.logging.get_level()) == ([], [], av.logging.INFO)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_decoders_threads_never_log_through_python(tmp_path, name):
    """One that did so just as the level was given back crashed the process."""
    source = make_clip(tmp_path / name, 40, draw=noisy, options={"crf": "10"})
    data = bytearray(source.read_bytes())
    for at in range(len(data) // 2, len(data) * 9 // 10, 1000):
        data[at : at + 20] = b"\xff" * 20
    source.write_bytes(data)
    with VideoReader(source, pixel_format="yuv420", salvage=True, threads=2) as reader:
        av.logging.set_level(av.logging.ERROR)
        with av.logging.Capture(local=False) as heard:
            assert sum(1 for _ in reader) > 15
    assert "damaged" in reader.notices[-1]
    assert not [message for message in heard if message[1] == "h264"]
