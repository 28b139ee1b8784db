import json
from pathlib import Path

import pytest
from make_golden import CLIPS, FULL_INFO, PACKETS, described, described_latents
from synthetic import decoded

from adatok_cli.container.reader import ContainerReader

FOLDER = Path(__file__).with_name("version-1")


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_of_each_mode_decodes_to_the_recorded_frames(name, threads):
    recorded = json.loads((FOLDER / "frames.json").read_text())[name]
    assert described(decoded(FOLDER / f"{name}.adatok", threads=threads)) == recorded


def test_quantised_latents_decode_to_the_recorded_values():
    assert described_latents(FOLDER / "latents.adatok") == json.loads((FOLDER / "frames.json").read_text())["latents"]


def test_the_header_and_the_sound_keep_their_meaning():
    with ContainerReader(FOLDER / "motion-10-bit.adatok") as reader:
        assert reader.header.info == FULL_INFO
        assert [packet for segment in reader.segments() for packet in segment.packets] == PACKETS
