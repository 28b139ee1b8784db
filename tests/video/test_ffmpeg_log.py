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
