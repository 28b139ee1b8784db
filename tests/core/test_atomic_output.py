import errno
import os
import signal
import stat
import subprocess
import sys

import pytest

from adatok_cli.core.output import OutputError, atomic_output


@pytest.fixture
def older(tmp_path):
    (tmp_path / "a").write_text("older")
    return tmp_path / "a"


def write(target, **options):
    with atomic_output(target, **options) as temporary:
        (temporary / "000001.png" if options.get("folder") else temporary).write_text("newer")


def test_the_target_appears_only_at_the_end(tmp_path):
    target = tmp_path / "new" / ("n" * 255)
    with atomic_output(target) as temporary:
        temporary.write_text("newer")
        assert not target.exists()
    assert list(target.parent.iterdir()) == [target]
    assert target.read_text() == "newer"


def test_replacing_needs_force_and_keeps_a_private_file_private(older):
    older.chmod(0o600)
    with pytest.raises(OutputError, match="--force"):
        write(older)
    write(older, force=True)
    assert (older.read_text(), stat.S_IMODE(older.stat().st_mode)) == ("newer", 0o600)


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_never_replaced_under_any_name(older, link):
    getattr(other := older.with_name("b"), link)(older)
    for target, source in (older, older), (other, older), (older, older.parent):
        with pytest.raises(OutputError, match="is an input"):
            write(target, force=True, inputs=[source])
    assert older.read_text() == "older"


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(OutputError, match="exists"), atomic_output(tmp_path / "a"):
        (tmp_path / "a").write_text("another job's")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["another job's"]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left on device"), OutputError)],
)
def test_a_failure_leaves_the_older_file_and_nothing_else(older, failure, raised):
    with pytest.raises(raised), atomic_output(older, force=True) as temporary:
        temporary.write_text("half")
        raise failure
    assert [path.read_text() for path in older.parent.iterdir()] == ["older"]


def test_a_killed_process_leaves_the_older_file_and_a_hidden_part(older):
    script = (
        "import os, sys, pathlib, adatok_cli.core.output\n"
        "with adatok_cli.core.output.atomic_output(pathlib.Path(sys.argv[1]), force=True) as path:\n"
        "    path.write_text('half'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, older]).returncode == -signal.SIGKILL
    (left,) = set(older.parent.iterdir()) - {older}
    assert older.read_text() == "older"
    assert left.match(".adatok-*.part")


def test_a_folder_of_frames_is_replaced_whole_and_any_other_never(tmp_path):
    (frames := tmp_path / "frames").mkdir()
    write(frames, folder=True)
    (frames / "000002.png").touch()
    with pytest.raises(OutputError, match="--force"):
        write(frames, folder=True)
    write(frames, folder=True, force=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["000001.png", "frames"]
    (frames / "holiday.png").touch()
    with pytest.raises(OutputError, match="never replaced"):
        write(frames, folder=True, force=True)


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with atomic_output(tmp_path / "pipe") as path:
        assert path == tmp_path / "pipe"
    assert path.is_fifo()
