"""The README's commands, run as they are written, but for the set-up that the tests' own environment has had."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import pytest

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
SET_UP = re.compile(r"python3 -m venv|\. \.venv/|pip install")


def commands():
    lines = "".join(re.findall(r"```sh\n(.*?)```", README, flags=re.S)).splitlines()
    return [command for line in lines for command in line.split(" && ") if not SET_UP.match(command)]


def test_the_readmes_commands_work(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in commands():
        if command != "pytest":
            done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{command}: {done.stderr}"
    source, decoded = tmp_path / "example.mp4", tmp_path / "example.decoded.mp4"
    assert (tmp_path / "example.mp4.adatok").stat().st_size < source.stat().st_size
    with av.open(str(source)) as before, av.open(str(decoded)) as after:
        assert after.streams.video[0].frames == before.streams.video[0].frames
        assert after.streams.audio


def test_the_two_set_up_commands_are_where_ci_looks_for_them():
    first, tests = re.findall(r"^python3 -m venv .*", README, flags=re.M)
    assert "adatok decode" in first and tests.endswith("&& pytest")


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("[dw]*/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), flags=re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
