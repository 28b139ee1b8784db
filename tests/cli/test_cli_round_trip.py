import os
from pathlib import Path

import av
import numpy as np
import pytest
from safetensors.numpy import load_file


def test_the_default_names_and_the_closing_line(adatok, clip, pixels):
    source = Path(clip).read_bytes()
    done = adatok("encode", clip)
    share = os.path.getsize("a.mp4.adatok") / len(source)
    assert done.out == ""
    for words in ("a.mp4 -> a.mp4.adatok", f"{share:.1%} of the source", "kbit/s", "tokens kept", "1 audio track"):
        assert words in done.err
    adatok("decode", "a.mp4.adatok")
    assert np.abs(pixels("a.decoded.mp4") - pixels(clip)).mean() < 3
    with av.open("a.decoded.mp4") as decoded:
        assert len(decoded.streams.audio) == 1
    assert Path(clip).read_bytes() == source
    assert sorted(os.listdir()) == ["a.decoded.mp4", "a.mp4", "a.mp4.adatok"]


def test_a_file_that_grew_is_said_to(adatok, clip):
    assert "the file grew" in adatok("encode", clip, "--exact", "--tau", 0).err


def test_json_holds_the_contracts_keys_and_agrees_with_inspect(adatok, clip):
    made = adatok("encode", clip, "--json", "--tau", 0.02).record
    expected = {"input": clip, "status": "ok", "frames": 20, "width": 96, "height": 64, "backbone": "lite", "tau": 0.02}
    assert made.items() >= expected.items()
    assert made["bytes"] == os.path.getsize(made["output"])
    seen = adatok("inspect", made["output"], "--json").record
    assert (seen["keep_rate"], seen["bytes"]) == (made["keep_rate"], made["bytes"])
    assert seen["keep_rate"] == pytest.approx(np.mean(seen["keep_rate_per_step"]))


def test_nothing_is_replaced_without_force_and_an_input_never(adatok, clip):
    Path("a.mp4.adatok").write_text("older")
    assert adatok("encode", clip, code=1).err == "adatok: a.mp4.adatok exists; pass --force to replace it\n"
    assert Path("a.mp4.adatok").read_text() == "older"
    adatok("encode", clip, "-f")
    source = Path(clip).read_bytes()
    os.link(clip, "link.mp4")
    adatok("encode", clip, "-f", "-o", clip, code=2)
    adatok("encode", clip, "-f", "-o", "link.mp4", code=1)
    assert Path("link.mp4").read_bytes() == Path(clip).read_bytes() == source


def test_encoding_part_of_a_video(adatok, clip):
    part = ("--start", "0:00.5", "--duration", 1, "--size", "48x32", "--fps", 5, "--no-audio")
    made = adatok("encode", clip, *part, "--json").record
    assert (made["frames"], made["width"], made["height"], made["tracks"]) == (5, 48, 32, [])
    shown = adatok("inspect", made["output"]).out
    assert "--start 0.5 --duration 1.0 --size 48x32 --fps 5 --no-audio" in shown and "of the uncut source" in shown


def test_a_file_made_with_a_local_model_needs_that_model_named(adatok, clip, pixels):
    from backbones.tiny_models import save_diffusers

    for seed, folder in enumerate(["models/vae", "models/other"]):
        save_diffusers("AutoencoderKL", Path(folder).absolute(), seed)
    adatok("encode", clip, "--backbone", "models/vae", "--duration", 0.3)
    assert "--backbone" in adatok("decode", "a.mp4.adatok", code=1).err
    assert "weights" in adatok("decode", "a.mp4.adatok", "--backbone", "models/other", code=1).err
    adatok("decode", "a.mp4.adatok", "--backbone", "models/vae")
    assert len(pixels("a.decoded.mp4")) == 3


def test_a_seek_gives_the_frames_of_a_full_decode(adatok, encoded, pixels):
    adatok("decode", encoded, "--fast", "-o", "all.y4m")
    adatok("decode", encoded, "--fast", "-o", "part.y4m", "--start", "0:00:01.2", "--duration", 0.5)
    assert np.array_equal(pixels("part.y4m"), pixels("all.y4m")[12:17])


def test_a_folder_of_images_out_and_in_with_its_notice(adatok, encoded):
    done = adatok("decode", encoded, "--fast", "-o", "frames", "--json")
    (notice,) = done.record["notices"]
    assert "sound" in notice and notice in done.err
    made = adatok("encode", "frames/", "--fps", "30000/1001", "--json").record
    assert (made["output"], made["frames"], made["frame_rate"]) == ("frames.adatok", 20, 30000 / 1001)


def test_show_mask_tints_only_frames_with_dropped_tokens(adatok, clip, pixels):
    adatok("encode", clip, "--reference", "last-kept", "--tau", 0.1)
    adatok("decode", "a.mp4.adatok", "--fast", "-o", "plain.y4m")
    adatok("decode", "a.mp4.adatok", "--fast", "-o", "mask.y4m", "--show-mask")
    dropped = np.array(adatok("inspect", "a.mp4.adatok", "--json").record["keep_rate_per_step"]) < 1
    assert dropped.any()
    assert np.array_equal((pixels("mask.y4m") != pixels("plain.y4m")).any(axis=(1, 2)), dropped)


def test_damage_fails_and_salvage_reports_what_was_lost(adatok, encoded, pixels):
    data = bytearray(Path(encoded).read_bytes())
    data[len(data) * 6 // 10] ^= 1
    Path(encoded).write_bytes(data)
    assert "damaged" in adatok("inspect", encoded, "--verify", code=1).err
    assert "--salvage" in adatok("decode", encoded, "--fast", code=1).err
    assert not Path("a.decoded.mp4").exists()
    saved = adatok("decode", encoded, "--fast", "--salvage", "--json").record
    ((start, end),) = saved["lost_seconds"]
    assert len(pixels("a.decoded.mp4")) == saved["frames"] == 20 - round(10 * (end - start))


@pytest.mark.parametrize(
    "name", ["-a.mp4", "12:30 [red]$x$.mp4", "\x1b[2Jline\nbreak.mp4", os.fsdecode(b"caf\xe9.mp4")]
)
def test_any_name_is_a_file_and_prints_as_text(adatok, make_clips, name):
    make_clips(name)
    made = adatok("encode", "--", name)
    shown = adatok("inspect", "--plot", "plot.png", "--", f"{name}.adatok")
    assert adatok("decode", "--fast", "--json", "--", f"{name}.adatok").record["input"] == f"{name}.adatok"
    spelled = name.encode("unicode_escape").decode()
    assert f"{spelled} -> {spelled}.adatok" in made.err
    assert shown.out.startswith(f"{spelled}.adatok\n")


def test_export_writes_the_kept_tokens(adatok, encoded):
    kept = adatok("inspect", encoded, "--json").record["kept_tokens"]
    assert adatok("export", encoded, "--json").record["tensors"]["tokens"] == [kept, 384]
    tensors = load_file("a.mp4.safetensors")
    assert len(tensors["positions"]) == tensors["mask"].sum() == kept
    adatok("export", encoded, "-o", "dense.safetensors", "--dense", "--fill", "copy", "--first-frame", 6, "--frames", 3)
    assert load_file("dense.safetensors")["latents"].size == 3 * 4 * 6 * 384


@pytest.mark.parametrize("content", [None, b"", b"not a video\n" * 50])
@pytest.mark.parametrize("command", [["encode"], ["decode"], ["inspect"], ["export"], ["calibrate", "--psnr", 40]])
def test_bad_input_gets_one_line_and_leaves_nothing(adatok, command, content):
    if content is not None:
        Path("bad.mp4").write_bytes(content)
    done = adatok(*command, "bad.mp4", "--json", code=1)
    (line,) = done.err.splitlines()
    assert line.startswith("adatok: bad.mp4: ") and "bug" not in line
    assert done.record["status"] == "error" and done.record["error"] in line
    assert set(os.listdir()) <= {"bad.mp4"}


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("encode", "no input"),
        ("encode a.mp4 --tau -1", "tau"),
        ("encode a.mp4 --tau nan", "tau"),
        ("encode a.mp4 --tau 1 --psnr 40", "--tau"),
        ("encode a.mp4 --exact --reference motion", "motion"),
        ("encode a.mp4 --device cuda:99", "cuda:99"),
        ("encode a.mp4 --size 256", "256x256"),
        ("encode a.mp4 --start 1h", "1:02:30"),
        ("encode a.mp4 --fps 1/0", "30000/1001"),
        ("encode a.mp4 --shard 4/4", "0 to N-1"),
        ("encode a.mp4 --threads 0", "--threads"),
        ("encode a.mp4 b.mp4 -o c.adatok", "--output-dir"),
        ("encode a.mp4 -o - --json", "stdout"),
        ("encode a.mp4 --frobnicate", "--frobnicate"),
        ("encode -", "-o"),
        ("encode a.mp4 --output=", "empty"),
        ("encode a.mp4 -o out/", "--output-dir"),
        ("export a.mp4 -o -", "pipe"),
        ("decode a.mp4 -o a.xyz", ".mkv"),
        ("decode a.mp4 --codec nonesuch", "nonesuch"),
        ("calibrate a.mp4", "--keep-rate"),
        ("calibrate a.mp4 --keep-rate 40", "40%"),
        ("calibrate a.mp4 --keep-rate 0.4 --bitrate 1M", "only one"),
        ("calibrate a.mp4 --psnr 40 --plot a.txt", ".png"),
    ],
)
def test_misuse_gets_one_line_and_exit_code_2(adatok, clip, words, named):
    (line,) = adatok(*words.split(), code=2).err.splitlines()
    assert named in line
    assert os.listdir() == [clip]
