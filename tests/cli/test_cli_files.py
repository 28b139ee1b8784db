"""An input is never replaced, and nothing made from it is more readable than it."""

import os
import stat
import struct
import sys
from pathlib import Path

import pytest
from PIL import Image

from adatok_cli.cli.app import run
from adatok_cli.core.output import atomic_output, make_folder


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def redirected(monkeypatch, line, stdin=os.devnull, stdout=os.devnull):
    with open(stdin) as reading, open(stdout, "a") as appending, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", reading)
        patch.setattr(sys, "stdout", appending)
        return run(line.replace("STDIN", f"/dev/fd/{reading.fileno()}").split())


def make_images(folder):
    Path(folder).mkdir()
    Image.new("RGB", (32, 32), "teal").save(f"{folder}/1.png")


@pytest.mark.parametrize(
    ("line", "streams"),
    [
        ("encode - -fo a.mp4", {"stdin": "a.mp4"}),
        ("encode STDIN -fo a.mp4", {"stdin": "a.mp4"}),
        ("encode - -o -", {"stdin": "a.mp4", "stdout": "a.mp4"}),
        ("encode a.mp4 -o -", {"stdout": "a.mp4"}),
        ("encode a.mp4 -f --json", {"stdout": "a.mp4"}),
        ("encode --filelist list -fo list", {}),
        ("encode --filelist - -fo list", {"stdin": "list"}),
        ("encode images -fo linked.png", {}),
        ("encode a.mp4 a.mp4.adatok -f", {}),
        ("decode - --fast -fo tokens.mp4", {"stdin": "tokens.mp4"}),
        ("decode tokens.mp4 --fast -o -", {"stdout": "tokens.mp4"}),
        ("decode tokens.mp4 --lit a.mp4 -fo a.mp4", {}),
        ("inspect tokens.mp4", {"stdout": "tokens.mp4"}),
        ("inspect --filelist list.png -f --plot list.png", {}),
        ("compare a.mp4 tokens.mp4 --fast", {"stdout": "a.mp4"}),
    ],
)
def test_an_input_is_never_changed(encoded, monkeypatch, capsys, line, streams):
    Path("tokens.mp4").write_bytes(Path(encoded).read_bytes())
    Path("list").write_text("a.mp4\n")
    Path("list.png").write_text("tokens.mp4\n")
    make_images("images")
    Path("images/1.png").rename("linked.png")
    Path("images/1.png").symlink_to("../linked.png")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert redirected(monkeypatch, line, **streams) in (1, 2)
    assert "an input" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@pytest.mark.parametrize(("source", "wanted"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644), (0o777, 0o644)])
def test_outputs_are_as_private_as_their_source(clip, monkeypatch, source, wanted):
    os.chmod(clip, source)
    Path("public.adatok").touch()
    assert not redirected(monkeypatch, "encode - -fo public.adatok", stdin=clip)
    assert not redirected(monkeypatch, "decode public.adatok --fast -o -", stdout="piped.mkv")
    assert not redirected(monkeypatch, "decode public.adatok --fast -o frames --duration 0.1")
    assert set(map(mode, ["public.adatok", "piped.mkv", "frames/000000.png"])) == {wanted}
    assert mode("frames") == wanted | (wanted & 0o444) >> 2


def test_a_plot_and_an_export_are_private_too(adatok, encoded):
    os.chmod(encoded, 0o600)
    adatok("inspect", encoded, "--plot", "plot.svg")
    adatok("export", encoded, "-o", "tokens")
    assert (mode("plot.svg"), mode("tokens")) == (0o600, 0o600)


@pytest.mark.parametrize(("private", "bits"), [("images", 0o700), ("images", 0o744), ("images/1.png", 0o600)])
def test_a_folder_is_as_private_as_the_least_readable_part_of_it(adatok, private, bits):
    make_images("images")
    os.chmod(private, bits)
    adatok("encode", "images")
    assert mode("images.adatok") == 0o600


def test_an_unfinished_output_and_a_cache_are_private():
    Path("source").touch(0o600)
    make_folder(Path("cache"), inputs=["source"])
    with atomic_output(Path("output"), inputs=["source"]) as temporary:
        assert (mode(temporary), mode("cache")) == (0o600, 0o700)


@pytest.mark.parametrize("is_member", [True, False])
def test_another_group_gains_nothing(monkeypatch, is_member):
    groups = set(os.getgroups() if os.geteuid() else [4321]) - {os.getegid()}
    if not groups:
        pytest.skip("this user has only one group")
    Path("source").touch(0o640)
    os.chown("source", -1, group := min(groups))

    def refuse(*_):
        raise PermissionError

    if not is_member:
        monkeypatch.setattr(os, "chown", refuse)
    with atomic_output(Path("output"), inputs=["source"]):
        pass
    assert (mode("output"), os.stat("output").st_gid == group) == ((0o640, True) if is_member else (0o600, False))


def test_the_mask_of_an_access_list_is_not_taken_for_the_group():
    Path("source").touch(0o600)
    entries = [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # as setfacl -m u:4321:r leaves it
    try:
        os.setxattr(
            "source", "system.posix_acl_access", b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in entries)
        )
    except (OSError, AttributeError):
        pytest.skip("this file system has no access lists")
    with atomic_output(Path("output"), inputs=["source"]):
        pass
    assert (mode("source"), mode("output")) == (0o640, 0o600)


def test_wildcards_are_expanded_on_windows(make_clips, monkeypatch, capsys):
    class Windows:
        name = "nt"

        def __getattr__(self, name):
            return getattr(os, name)

    make_clips("a.mp4", "b.mp4")
    monkeypatch.setattr("typer.core.os", Windows())
    monkeypatch.setattr(sys, "argv", ["adatok", "encode", "*.mp4"])
    assert run() == 0
    assert "2 encoded" in capsys.readouterr().err
