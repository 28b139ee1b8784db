"""What only a real process shows: pipes, signals, terminals and imports."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

ADATOK = [sys.executable, "-c", "from adatok_cli.cli import main; main()"]
EXAMPLES = Path(__file__).parents[2] / "examples"


def raw_video(frames):
    return b"YUV4MPEG2 W32 H32 F25:1 Ip C420\n" + b"".join(b"FRAME\n" + bytes([n % 256]) * 1536 for n in range(frames))


def test_pipes_in_and_out(pixels):
    tokens = subprocess.run([*ADATOK, "encode", "-", "-o", "-"], input=raw_video(5), capture_output=True, check=True)
    decode = [*ADATOK, "decode", "-", "-o", "-", "--fast"]
    Path("out.mkv").write_bytes(subprocess.run(decode, input=tokens.stdout, capture_output=True, check=True).stdout)
    assert np.allclose(pixels("out.mkv").mean(axis=(1, 2)), range(5), atol=1.5)


def test_a_closed_pipe_ends_the_command_quietly(encoded):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*ADATOK, "decode", encoded, "-o", "-", "--fast"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode == 141
    assert [line for line in done.stderr.splitlines() if b"compiling" not in line] == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_older_file_and_nothing_finished(number, tmp_path_factory):
    Path("a.adatok").write_text("older")
    source = tmp_path_factory.mktemp("source") / "long.y4m"
    source.write_bytes(raw_video(20_000))
    command = [*ADATOK, "encode", source, "-o", "a.adatok", "-f", "-q"]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
        while len(os.listdir()) == 1 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
        assert process.stderr.read() == b""
    assert Path("a.adatok").read_text() == "older"
    assert [name for name in os.listdir() if number != signal.SIGKILL or name[0] != "."] == ["a.adatok"]


def test_a_terminal_gets_a_bar_while_stdout_keeps_only_data(make_clips):
    names = make_clips("[red]a.mp4", "b.mp4")
    screen, terminal = pty.openpty()
    command, shown = [*ADATOK, "encode", *names, "--json"], b""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
        assert [line[:10] for line in process.stdout] == [b'{"input": '] * 2
    os.close(screen)
    assert b"2/2 files" in shown and b"input" not in shown


def test_inspect_imports_no_heavy_library(encoded):
    script = (
        f"import sys; from adatok_cli.cli.app import run; run(['inspect', '--verify', {encoded!r}]);"
        "print({'torch', 'numba', 'av', 'matplotlib', 'distributed'} & set(sys.modules))"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert (lines[0], lines[-1]) == (encoded, "set()")


def test_compiling_is_announced_once():
    script = (
        "import numba; from adatok_cli.cli.runtime import prepare_run;"
        "prepare_run(1, quiet=False); prepare_run(1, quiet=False); numba.njit(lambda: 1)(); numba.njit(lambda: 2)()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr.count(b"compiling") == 1


def test_shell_completion():
    asked = {"_ADATOK_COMPLETE": "complete_bash", "COMP_WORDS": "adatok encode --sk", "COMP_CWORD": "2"}
    assert subprocess.check_output(ADATOK, env=os.environ | asked, text=True).split() == ["--skip-existing"]


def test_the_example_clip_has_picture_and_sound(adatok):
    subprocess.run([sys.executable, EXAMPLES / "make_clip.py", "example.mp4", "--seconds", "0.25"], check=True)
    made = adatok("encode", "example.mp4", "--json").record
    assert (made["frames"], made["tracks"], made["notices"]) == (6, [{"kind": "audio", "codec": "aac"}], [])
