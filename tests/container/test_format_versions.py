from pathlib import Path

from synthetic import encoded, moving_frames, video_info

from adatok_cli.container.summary import summarize


def test_version_2_is_written_and_version_1_is_still_read():
    info = video_info()
    assert summarize(encoded(info, moving_frames(info.shape, 1))).format_version == 2
    old = Path(__file__).parents[1] / "golden" / "version-1" / "motion.adatok"
    assert summarize(old, verify=True).format_version == 1
