"""The commands that report on files: inspect, calibrate and compare."""

import csv
import io
import os
import re
from pathlib import Path

import pytest
from matplotlib.image import imread

from adatok_cli.cli.app import build_commands, run
from adatok_cli.cli.inspect import sparkline
from adatok_cli.cli.progress import Meter
from adatok_cli.container.summary import summarize
from adatok_cli.core.values import parse_bitrate, parse_keep_rate, parse_time


def test_inspect_shows_one_file_in_detail(adatok, encoded):
    facts = adatok("inspect", encoded, "--json").record
    shown = adatok("inspect", encoded, "--verify").out
    kept = f"{facts['kept_tokens']:,} of 480 tokens"
    for words in ("96x64", "20 frames", "audio (aac)", "4 seek points", kept, "median", "bits per pixel", "intact"):
        assert words in shown
    assert sparkline(facts["keep_rate_per_step"]) in shown


def test_the_sparkline_averages_long_files():
    assert sparkline([1, 0, 0.6]) == "█▁▅"
    assert sparkline([1] * 300 + [0] * 300) == "█" * 30 + "▁" * 30


def test_inspect_totals_many_files_and_goes_on_past_a_bad_one(adatok, encoded):
    os.link(encoded, "b.adatok")
    done = adatok("inspect", encoded, "missing.adatok", "b.adatok", code=1)
    assert done.out.splitlines()[-1].split()[:6] == ["total", "of", "2", "40", "4.00", "s"]
    assert done.err.endswith("2 read, 1 failed\n")


def test_csv_holds_no_formula(adatok, encoded):
    os.link(encoded, '=1+1,"x".adatok')
    rows = list(csv.DictReader(io.StringIO(adatok("inspect", "-r", ".", '=1+1,"x".adatok', "--csv").out)))
    assert [row["input"] for row in rows] == ['./=1+1,"x".adatok', "./a.mp4.adatok", '\'=1+1,"x".adatok']
    assert {int(row["bytes"]) for row in rows} == {os.path.getsize(encoded)}


@pytest.mark.parametrize("part", [[], ["--duration", 0.1]])
def test_inspect_draws_a_plot(adatok, clip, part):
    adatok("encode", clip, *part)
    adatok("inspect", "a.mp4.adatok", "--plot", "plot.png")
    assert imread("plot.png").std() > 0.1
    assert "exists" in adatok("inspect", "a.mp4.adatok", "--plot", "plot.png", code=1).err


def test_the_tau_that_calibrate_finds_gives_its_keep_rate(adatok, clip):
    found = adatok("calibrate", clip, "--keep-rate", "40%", "--json").record
    made = adatok("encode", clip, "--tau", found["tau"], "--json").record
    assert made["keep_rate"] == pytest.approx(0.4, abs=0.02)


def test_calibrate_shows_and_draws_its_sweep(adatok, make_clips):
    lines = adatok(
        "calibrate", *make_clips("a.mp4", "b.mp4"), "--keep-rate", 0.5, "--plot", "sweep.png"
    ).out.splitlines()
    assert lines[0].split() == ["tau", "kept", "bit", "rate", "PSNR"] and len(lines) > 8
    assert re.match(r"tau [\d.]+: [\d.]+ dB, .* of the source.* to encode", lines[-1])
    assert imread("sweep.png").std() > 0.03


def test_a_target_out_of_reach_gives_no_tau_and_no_file(adatok, clip):
    found = adatok("calibrate", clip, "--bitrate", "1k", "--json", code=1).record
    assert found["tau"] is None and found["nearest"]["bits_per_second"] > 1000
    assert "the nearest is" in adatok("encode", clip, "--bitrate", "1k", code=1).err
    assert os.listdir() == [clip]


def test_encode_calibrates_for_each_clip_and_resumes(adatok, clip):
    made = adatok("encode", clip, "--bitrate", "70k", "--json").record
    assert made["bits_per_second"] == pytest.approx(70_000, rel=0.05)
    assert adatok("encode", clip, "--bitrate", "70k", "--skip-existing", "--json").record["status"] == "skipped"
    adatok("encode", clip, "--bitrate", "90k", "--skip-existing", code=1)


def test_compare_scores_token_files_and_videos_alike(adatok, clip, encoded):
    adatok("decode", encoded, "--fast", "-o", "a.y4m")
    adatok("encode", clip, "--tau", 0.3, "-o", "coarse.adatok")
    done = adatok("compare", clip, encoded, "a.y4m", "coarse.adatok", "missing.mp4", "--fast", "--json", code=1)
    tokens, video, coarse, missing = done.records
    for measure in ("psnr_db", "ssim", "vmaf"):
        assert tokens[measure] == pytest.approx(video[measure]) and tokens[measure] > coarse[measure]
    assert (tokens["bytes"], missing["status"]) == (os.path.getsize(encoded), "error")
    row = adatok("compare", clip, encoded, "--fast", "--no-vmaf").out.splitlines()[1]
    assert row.split()[-8:-4] == [f"{tokens['psnr_db']:.2f}", "dB", f"{tokens['ssim']:.4f}", "-"]


def test_values_as_people_type_them():
    assert [parse_time(text) for text in ("90", "1:30", "1:02:00", ".5")] == [90, 90, 3720, 0.5]
    assert [parse_bitrate(text) for text in ("800k", "1.5M", "64000", "2 Mbit/s")] == [8e5, 1.5e6, 64000, 2e6]
    assert parse_keep_rate("0.4") == parse_keep_rate("40%") == 0.4


def test_progress_gives_speed_and_time_left():
    meter = Meter("frames")
    assert meter.describe(0, 200, 0) == "0/200 frames"
    assert meter.describe(10, 200, 40) == "10/200 frames"
    assert meter.describe(50, 200, 42) == "50/200 frames, 20.0 frames/s, 8 s left"
    assert meter.describe(50, None, 120) == "50 frames, 30.0 frames/min"


def test_the_manual_names_every_command_and_option():
    words = set(re.findall(r"[\w-]+", (Path(__file__).parents[2] / "docs/commands.md").read_text()))
    commands = build_commands().commands
    described = (command for name, command in commands.items() if name != "train")  # it has a page of its own
    names = {name for command in described for parameter in command.params for name in parameter.opts if name[0] == "-"}
    assert {*commands, *names} <= words


def test_only_the_chosen_encode_goes_to_stdout(clip, capfdbinary):
    assert run(["encode", clip, "--bitrate", "70k", "-o", "-"]) == 0
    data = capfdbinary.readouterr().out
    assert summarize(data, verify=True).bytes == len(data) == pytest.approx(70_000 / 8 * 2, rel=0.05)
    assert os.listdir() == [clip]


def test_a_plot_never_replaces_the_list_of_clips(adatok, clip):
    Path("list.svg").write_text(clip)
    done = adatok("calibrate", "--filelist", "list.svg", "--keep-rate", 0.5, "--plot", "list.svg", "-f", code=1)
    assert "is an input" in done.err and Path("list.svg").read_text() == clip
