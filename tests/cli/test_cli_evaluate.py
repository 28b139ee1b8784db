import csv
import hashlib
import io
import sys
from pathlib import Path

import pytest
import torch
from backbones.tiny_models import save_diffusers

from adatok_cli.backbones import load_backbone
from adatok_cli.evaluation import fvd

QUICK = ("--no-lpips", "--device", "cpu", "--threads", 1)


def place(record):
    return record["tau"], record["fill"]


@pytest.mark.parametrize("coding", [(), ("--exact",), ("--size", "48x32", "--restart", 0.5, "--start", 0.3)])
def test_rows_are_what_encode_and_compare_give(adatok, clip, coding):
    records = adatok("evaluate", clip, "--tau", 0.06, *coding, *QUICK, "--json").records
    assert [*map(place, records)] == [(0, "none"), (0.06, "copy"), (0.06, "linear"), (0.06, "lit")]
    ceiling, copy, linear, lit = records
    assert ceiling["keep_rate"] == 1 and ceiling["psnr_db"] > 60 > linear["psnr_db"] > 25
    assert linear["psnr_db"] != copy["psnr_db"]
    made = adatok("encode", clip, "--tau", 0.06, *coding, "--no-audio", "--json").record
    for record, decoding in ((copy, ["--fast"]), (lit, [])):
        compared = adatok("compare", clip, made["output"], *decoding, "--no-vmaf", *QUICK[1:], "--json").record
        assert (record["psnr_db"], record["ssim"]) == pytest.approx((compared["psnr_db"], compared["ssim"]))
        assert (record["keep_rate"], record["bits_per_pixel"]) == (made["keep_rate"], made["bits_per_pixel"])
        assert record["input"] == clip and record["allocation_seconds"] > 0


def test_a_clip_goes_through_the_encoder_once(adatok, clip, tmp_path):
    model, passes = save_diffusers("AutoencoderKL", tmp_path / "model"), []
    encoder = load_backbone(model, "cpu").network.module.encoder
    sweep = ("--tau", 0.01, "--keep-rate", "50%", "--fill", "copy", "--size", "48x32", "--restart", 1)
    with encoder.register_forward_hook(lambda _, given, __: passes.append(len(given[0]))):
        _, given, found = adatok("evaluate", clip, "--backbone", model, *sweep, *QUICK, "--json").records
    assert sum(passes) == 20
    assert (given["tau"], given["target_keep_rate"], found["target_keep_rate"]) == (0.01, None, 0.5)
    assert found["keep_rate"] == pytest.approx(0.5, abs=0.02)


def test_every_scores_the_middle_frames_and_decodes_no_others(adatok, clip, tmp_path):
    model, passes = save_diffusers("AutoencoderKL", tmp_path / "model"), []
    decoder = load_backbone(model, "cpu").network.module.decoder
    options = ("--backbone", model, "--size", "48x32", "--tau", 0, "--exact", "--restart", 0.7, *QUICK, "--json")
    with decoder.register_forward_hook(lambda _, given, __: passes.append(len(given[0]))):
        records = adatok("evaluate", clip, *options, "--every", 20).records
    assert sum(passes) == len(records) == 4
    tenth = adatok("evaluate", clip, *options, "--start", 1, "--duration", 0.1, "--fill", "copy").records[0]
    assert [record["psnr_db"] for record in records] == pytest.approx([tenth["psnr_db"]] * 4)
    assert "too few frames" in adatok("evaluate", clip, "--every", 40, *QUICK, code=2).err


def test_each_lit_has_its_row(adatok, clip):
    sweep = ("--exact", "--tau", 0.06, "--duration", 0.5, "--fill", "lit", *QUICK, "--json")
    _, small, paper = adatok("evaluate", clip, *sweep, "--lit", "small", "--lit", "paper").records
    assert (small["lit"], paper["lit"]) == ("small", "paper") and small["psnr_db"] != paper["psnr_db"]
    assert adatok("evaluate", clip, *sweep, "--lit", "paper").records[1]["psnr_db"] == paper["psnr_db"]


def test_a_video_models_padded_last_step_is_not_scored(adatok, clip, tmp_path):
    model = save_diffusers("AutoencoderKLHunyuanVideo", tmp_path / "model")
    part = ("--size", "16x16", "--duration", 1.1, "--restart", 0.7, "--tau", 0, "--exact")
    records = adatok("evaluate", clip, "--backbone", model, *part, *QUICK, "--json").records
    assert len(records) == 4 and len({record["psnr_db"] for record in records}) == 1  # nothing was dropped


def test_the_table_has_means_and_a_bad_clip_spoils_nothing(adatok, clip):
    adatok("encode", clip, "--duration", 1)
    adatok("decode", "a.mp4.adatok", "--fast", "-o", "b.y4m")
    Path("bad.mp4").write_text("not a video")
    sweep = ("--exact", "--tau", 0.05, "--fill", "linear", "--fill", "copy", "--plot", "sweep.svg")
    done = adatok("evaluate", clip, "bad.mp4", "b.y4m", *sweep, *QUICK, "--jobs", 2, code=1)
    lines = [line.split() for line in done.out.splitlines()[1:]]
    assert [line[0] for line in lines] == [clip] * 3 + ["b.y4m"] * 3 + ["mean"] * 3
    first, second, mean = (float(line[5]) for line in lines if line[2] == "copy")
    assert first != second and mean == pytest.approx((first + second) / 2, abs=0.011)
    assert float(lines[-1][6]) == pytest.approx(float(lines[-1][5]) - mean, abs=0.016)
    assert "bad.mp4: " in done.err and "Mean of 2 clips" in Path("sweep.svg").read_text()
    assert "exists" in adatok("evaluate", clip, *sweep, code=1).err


def test_csv_holds_no_formula_and_a_rate_out_of_reach_is_named(adatok, make_clips):
    (name,) = make_clips("=1+1.mp4")
    done = adatok("evaluate", name, "--exact", "--keep-rate", 0.01, "--fill", "copy", *QUICK, "--csv")
    ceiling, row = csv.DictReader(io.StringIO(done.out))
    assert (ceiling["input"], row["fill"], float(row["keep_rate"])) == ("'=1+1.mp4", "copy", 1 / 20)
    assert "no tau keeps 1.0%" in done.err


def test_scores_without_weights_are_left_out_with_the_reason(adatok, clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    monkeypatch.delitem(sys.modules, "adatok_cli.evaluation.lpips", raising=False)
    done = adatok("evaluate", clip, "--fill", "copy", "--duration", 0.2)
    assert "PSNR" in done.out and "LPIPS" not in done.out and "FVD" not in done.out
    assert "adatok[lpips]" in done.err and "--i3d" in done.err
    assert not adatok("evaluate", clip, "--vgg", "mine.safetensors", code=1).out


class StandIn(torch.nn.Module):
    """Has I3D's interface."""

    def forward(self, clips, rescale: bool = False, resize: bool = False, return_features: bool = False):
        assert rescale and resize and return_features and clips.shape[1:3] == [3, 16]
        return clips.diff(dim=2).abs().mean((2, 3, 4))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_fvd_is_of_all_clips_together(adatok, make_clips, monkeypatch):
    torch.jit._script.script(StandIn()).save("i3d.pt")
    monkeypatch.setattr(fvd, "I3D_SHA256", hashlib.sha256(Path("i3d.pt").read_bytes()).hexdigest())
    clips, sweep = make_clips("a.mp4", "b.mp4"), ("--exact", "--tau", 1000, "--fill", "copy", "--i3d", "i3d.pt")
    *by_clip, ceiling, frozen = adatok("evaluate", *clips, *sweep, *QUICK, "--json").records
    assert [record["fvd"] for record in by_clip] == [None] * 4 and frozen["input"] is None
    assert ceiling["fvd"] < 0.01 and frozen["fvd"] > 1
    assert "at least two pieces" in adatok("evaluate", clips[0], *sweep, *QUICK).err


@pytest.mark.parametrize(
    "words",
    [
        ["-"],
        ["a.mp4", "--tau", -1],
        ["a.mp4", "--json", "--csv"],
        ["a.mp4", "--keep-rate", 0],
        ["a.mp4", "--every", 0],
        ["a.mp4", "--every", 2, "--i3d", "i3d.pt"],
        ["a.mp4", "--fill", "copy", "--lit", "paper"],
    ],
)
def test_wrong_options_are_refused_before_any_work(adatok, clip, words):
    assert not adatok("evaluate", *words, code=2).out
