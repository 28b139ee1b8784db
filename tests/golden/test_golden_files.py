import json
from pathlib import Path

import pytest
from make_golden import CLIPS, FULL_INFO, PACKETS, SCREENS, described, described_latents
from synthetic import decoded

from adatok_cli.container.header import FORMAT_VERSION
from adatok_cli.container.reader import ContainerReader

FOLDERS = {version: Path(__file__).with_name(f"version-{version}") for version in range(1, FORMAT_VERSION + 1)}
FILES = [(version, name) for version in FOLDERS for name in [*CLIPS, *(SCREENS if version > 1 else ())]]


def recorded(version, name):
    return json.loads((FOLDERS[version] / "frames.json").read_text())[name]


@pytest.mark.parametrize(("version", "name"), FILES)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_of_each_mode_decodes_to_the_recorded_frames(version, name, threads):
    assert described(decoded(FOLDERS[version] / f"{name}.adatok", threads=threads)) == recorded(version, name)


@pytest.mark.parametrize("version", FOLDERS)
def test_quantised_latents_decode_to_the_recorded_values(version):
    assert described_latents(FOLDERS[version] / "latents.adatok") == recorded(version, "latents")


@pytest.mark.parametrize("version", FOLDERS)
def test_the_header_and_the_sound_keep_their_meaning(version):
    with ContainerReader(FOLDERS[version] / "motion-10-bit.adatok") as reader:
        assert reader.header.info == FULL_INFO
        assert [packet for segment in reader.segments() for packet in segment.packets] == PACKETS
