"""Shrink a folder, prove the files, and get a frame back."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from clips import make_clip, noisy, pattern, still, subtitles

from adatok_cli import TokenDataset
from adatok_cli.batch import encoding
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.cli.batches import _Tally
from adatok_cli.cli.progress import Meter
from adatok_cli.core.values import parse_time

BATCH = ("-r", "cams", "--output-dir", "out")


@pytest.fixture
def cams(make_clips):
    """A source that shrinks, and one that is too small to."""
    make_clips("cams/door.mp4")
    make_clip(Path("cams/tight.mkv"), 40, size=(64, 48), draw=noisy, options={"crf": "51"})


def by_input(result):
    return {Path(record["input"]).name: record for record in result.records}


def test_the_first_recipe(adatok, cams):
    made = adatok("encode", *BATCH, "--vmaf", 93, "--max-percent", 80, "--json")
    door, tight = by_input(made)["door.mp4"], by_input(made)["tight.mkv"]
    assert (tight["status"], "output" in tight, "80%" in tight["reason"]) == ("declined", False, True)
    assert [path.name for path in Path("out").rglob("*.adatok")] == ["door.mp4.adatok"]
    assert "1 encoded, 0 skipped, 0 failed, 1 declined" in made.err
    assert f"({door['bytes'] / door['source_bytes']:.1%} of the sources)" in made.err
    Path("log").write_text(made.out)
    assert len(TokenDataset("log")) == 1

    checked = by_input(adatok("compare", *BATCH, "--min-vmaf", 88, "--json"))
    assert (checked["door.mp4"]["passed"], checked["door.mp4"]["not_kept"]) == (True, [])
    assert checked["door.mp4"]["vmaf"] == pytest.approx(93, abs=1)
    assert (checked["tight.mkv"]["passed"], checked["tight.mkv"]["verdict"]) == (False, "keep")
    table = adatok("compare", *BATCH, "--min-vmaf", 99, code=1)
    assert [line.split()[1] for line in table.out.splitlines()[1:3]] == ["FAILED:", "keep"]
    assert "0 passed, 1 to keep, 1 failed" in table.err

    adatok("decode", "out/cams/door.mp4.adatok", "--start", 1, "-o", "thumb.jpg")
    assert Path("thumb.jpg").read_bytes()[:2] == b"\xff\xd8"


def test_a_resume_repeats_a_decline_only_where_something_changed(adatok, cams, monkeypatch):
    tries, encode_file = [], encoding.encode_file
    monkeypatch.setattr(encoding, "encode_file", lambda *all, **named: tries.append(1) or encode_file(*all, **named))

    def resume(*options):
        tries.clear()
        record = adatok("encode", "cams/tight.mkv", "--output-dir", "out", "--skip-existing", "--json", *options).record
        return record["status"], len(tries)

    assert resume("--max-percent", "50%") == ("declined", 1)
    assert resume("--max-percent", 50) == resume("--max-percent", 40) == ("declined", 0)
    assert resume("--max-percent", 50, "--tau", 0.02) == ("declined", 1)
    make_clip(Path("cams/tight.mkv"), 41, size=(64, 48), draw=noisy, options={"crf": "51"})
    assert adatok("compare", "cams/tight.mkv", "--output-dir", "out", "--json", code=1).record["verdict"] == "missing"
    assert resume("--max-percent", 50, "--tau", 0.02) == ("declined", 1)
    assert resume("--max-percent", 900) == ("ok", 1)
    assert os.listdir("out/cams") == ["tight.mkv.adatok"]


def test_a_limit_is_exact_and_an_encode_stops_soon_after_it(adatok):
    source = make_clip(Path("a.mkv"), 400, size=(32, 32), draw=noisy, options={"crf": "30"})
    made = adatok("encode", source, "-o", "whole.adatok", "--json").record
    percent = 100 * made["bytes"] / made["source_bytes"]
    assert adatok("encode", source, "--max-percent", percent - 0.05, "--json").record["status"] == "declined"
    assert adatok("encode", source, "--max-percent", percent + 0.05, "--json").record["status"] == "ok"
    done = []
    settings = encoding.EncodeSettings(threads=1)
    options = {"settings": settings, "force": False, "skip_existing": False, "max_percent": percent / 10}
    outcome = encoding.encode_job(Job("a.mkv", "b.adatok"), lambda frames, _: done.append(frames), **options)
    assert outcome.status == "declined" and max(done) < 100
    assert "take back" in adatok("encode", source, "--max-percent", 50, "-o", "-", code=2).err


def test_a_target_is_not_declined_for_its_finer_trials(adatok, clip):
    coarse = adatok("encode", clip, "--psnr", 28, "--no-audio", "-o", "coarse.adatok", "--json").record
    limit = ("--max-percent", 105 * coarse["bytes"] / coarse["source_bytes"], "--no-audio", "--json")
    assert adatok("encode", clip, *limit).record["status"] == "declined"
    assert adatok("encode", clip, "--psnr", 28, *limit).record["status"] == "ok"


def verdict_of(adatok, source, code):
    return adatok("compare", source, "--output-dir", ".", "--fast", "--no-vmaf", "--json", code=code).record


@pytest.mark.parametrize(
    ("options", "lack"),
    [
        (("--start", 0.5), "15 frames where the source has 20"),
        (("--duration", 1), "10 frames where"),
        (("--fps", 20), "40 frames where"),
        (("--size", "48x32"), "scaled to 48x32"),
        (("--size", "192x128"), "scaled to 192x128"),
        (("--no-audio",), "the audio track (aac) is not kept"),
    ],
)
def test_a_part_of_a_source_does_not_pass(adatok, clip, options, lack):
    adatok("encode", clip, *options)
    record = verdict_of(adatok, clip, 1)
    assert (record["passed"], record["verdict"]) == (False, "incomplete")
    assert lack in record["not_kept"][0] and f"without {options[0]}" in record["error"]


def test_options_that_took_nothing_away_pass_and_small_losses_are_named(adatok):
    source = make_clip(Path("a.mkv"), layout="yuv444p", extras=[subtitles()])
    adatok("encode", source, "--no-audio", "--duration", 60, "--size", "96x64", "--fps", 10)
    assert verdict_of(adatok, source, 0)["not_kept"] == ["4:4:4 chroma is stored as 4:2:0"]
    assert "a.mkv: 4:4:4 chroma" in adatok("compare", source, "--output-dir", ".", "--fast").out


def test_a_second_video_track_keeps_a_source_from_passing(adatok):
    adatok("encode", source := make_clip(Path("a.mkv"), extras=[still(cover=False)]))
    assert "a second video" in verdict_of(adatok, source, 1)["error"]


def test_larger_later_frames_pass_only_at_their_size(adatok):
    parts = [make_clip(Path(f"{side}.ts"), 5, size=(side, side)).read_bytes() for side in (32, 64)]
    Path("a.ts").write_bytes(b"".join(parts))
    adatok("encode", "a.ts")
    assert verdict_of(adatok, "a.ts", 1)["verdict"] == "incomplete"
    adatok("encode", "a.ts", "--size", "64x64", "-f")
    assert verdict_of(adatok, "a.ts", 0)["passed"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_kind_of_bad_file_fails_and_the_rest_are_still_checked(adatok, make_clips, jobs):
    sources = make_clips(*(f"cams/{name}.mp4" for name in ("cut", "flipped", "gone", "good", "swapped", "unreadable")))
    adatok("encode", sources[0], "--output-dir", "out")
    data = Path("out/cams/cut.mp4.adatok").read_bytes()
    flipped = data[:-900] + bytes([data[-900] ^ 1]) + data[-899:]
    for name, content in {"cut": data[:-9], "flipped": flipped, "good": data, "swapped": data}.items():
        Path(f"out/cams/{name}.mp4.adatok").write_bytes(content)
    shutil.copy(make_clip(Path("other.mp4")), "cams/swapped.mp4")
    os.remove("cams/unreadable.mp4"), os.symlink("nowhere", "cams/unreadable.mp4")
    records = by_input(adatok("compare", *BATCH, "--fast", "--jobs", jobs, "--json", code=1))
    verdicts = [records[Path(source).name]["verdict"] for source in sources]
    assert verdicts == ["damaged", "damaged", "missing", "passed", "other source", "not checked"]
    assert [record["passed"] for record in records.values()].count(True) == 1


@pytest.mark.parametrize("measure", ["psnr", "vmaf"])
def test_the_worst_second_is_found_with_its_time(adatok, measure):
    def blurred(index, width, height):
        return np.full((height, width, 3), 128, np.uint8) if 23 <= index < 33 else pattern(index, width, height)

    files = make_clip(Path("a.mkv"), 50), make_clip(Path("b.mkv"), 50, draw=blurred)
    record = adatok("compare", *files, "--fast", "--json").record
    unit = "_db" * (measure == "psnr")
    assert record[f"worst_{measure}_at_seconds"] == pytest.approx(2.3)
    assert record[f"worst_{measure}{unit}"] < record[measure + unit] - 5
    table = adatok("compare", *files, f"--min-{measure}", 99, *["--no-vmaf"] * (measure == "psnr"), code=1)
    assert parse_time(table.out.split()[-1]) == pytest.approx(2.3) and "under 99" in table.err


@pytest.mark.parametrize("words", [("-r", "cams"), ("a.mp4",), ("a", "b", "--no-vmaf", "--min-vmaf", 9)])
def test_compare_says_what_it_lacks(adatok, words):
    assert len(adatok("compare", *words, code=2).err.splitlines()) == 1


def test_a_gate_that_cannot_be_measured_is_not_passed(adatok):
    source = make_clip(Path("a.mkv"), 3, size=(32, 32))
    assert "use --min-psnr" in adatok("compare", source, source, "--min-vmaf", 1, code=1).err
    assert "use --psnr" in adatok("encode", source, "--vmaf", 90, code=1).err


def test_a_batch_is_timed_by_bytes_and_not_by_what_it_skips():
    jobs = [Job(name, "") for name in "abc"]
    for job, size in zip(jobs, (5000, 100, 900), strict=True):
        Path(job.input).write_bytes(bytes(size))
    meter, now, lines = Meter("files"), 0, []
    tally = _Tally(jobs, lambda done, total, work: lines.append(meter.describe(done, total, now, work)))
    tally.finish(Outcome("a", "skipped"))
    tally.advance(jobs[1], 5, 10)
    now = 2
    tally.finish(Outcome("b"))
    assert lines[-1] == "2/3 files, 10%, 36 s left"
