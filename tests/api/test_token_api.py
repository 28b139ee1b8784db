import io
import json
import pickle
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from backbones.tiny_models import save_diffusers
from safetensors import safe_open
from safetensors.torch import load_file
from torch.utils.data import DataLoader

import adatok_cli
from adatok_cli import AdatokError, Codec, TokenDataset, export_tokens, pack, read_tokens, temporal_l1_mask
from adatok_cli.backbones import load_backbone
from adatok_cli.calibration.estimate import calibrate
from adatok_cli.core.errors import DamagedFileError, UsageError, WeightsError
from adatok_cli.core.media import FrameShape
from adatok_cli.core.settings import EncodeSettings, Goal

FRAMES = 23


def moving_square(frames=FRAMES, height=40, width=56):
    """A square that crosses a smooth, slowly brightening background."""
    colour, time, y, x = torch.meshgrid(*map(torch.arange, (3, frames, height, width)), indexing="ij")
    video = 110 + 60 * torch.sin(x / 9 + y / 7 + colour) + time / 4
    video[(y >= 4) & (y < 14) & (x >= 2 * time) & (x < 2 * time + 10)] = 230
    return video.to(torch.uint8)


def psnr(first, second):
    return 10 * torch.log10(255**2 / (first.float() - second).square().mean())


@pytest.fixture(scope="module")
def image_model(tmp_path_factory):
    return save_diffusers("AutoencoderKL", tmp_path_factory.mktemp("private-folder"))


@pytest.fixture(scope="module")
def video_model(tmp_path_factory):
    return save_diffusers("AutoencoderKLHunyuanVideo", tmp_path_factory.mktemp("video-model"))


@pytest.fixture(scope="module", params=["motion", "last-kept", "exact", "image model", "video model"])
def coded(request, image_model, video_model):
    """A codec and its file, which restarts every ten frames."""
    settings = {
        "motion": {},
        "last-kept": {"reference": "last-kept"},
        "exact": {"exact": True},
        "image model": {"backbone": image_model, "tau": 0.05},
        "video model": {"backbone": video_model, "tau": 0.1},
    }[request.param]
    codec = Codec(**settings, restart_seconds=1, device="cpu", threads=1)
    return codec, codec.encode(moving_square(), fps=10)


def kept_values(dense, mask):
    return dense.permute(1, 2, 3, 0)[mask]


def raw_latents(model, video):
    frames = (tuple(frame.numpy()) for frame in video.unbind(1))
    steps = load_backbone(model, "cpu").encode(frames, FrameShape(video.size(3), video.size(2)))
    return torch.stack([torch.from_numpy(step) for step in steps]).permute(3, 0, 1, 2)


def test_every_public_name_imports():
    assert [getattr(adatok_cli, name).__name__ for name in adatok_cli.__all__] == adatok_cli.__all__


@pytest.mark.parametrize("size", [(1, 1), (33, 47), (720, 16)])
def test_a_tensor_comes_back_in_its_own_colours(size):
    video = moving_square(2, *size).float().mean((2, 3), keepdim=True).expand(-1, -1, *size).to(torch.uint8)
    codec = Codec(tau=0.001, fast=True)
    decoded = codec.decode(codec.encode(video, fps=29.97))
    assert decoded.shape == video.shape
    assert (decoded.int() - video).abs().max() <= 2


def test_files_round_trip_and_are_never_replaced_unasked(footage, tmp_path):
    codec, source, target = Codec(fast=True), str(footage["carphone_pristine"]), tmp_path / "a.adatok"
    options = {"size": (48, 32), "fps": 2}
    frames = codec.encode_file(source, target, **options).summary.frames
    assert codec.decode_file(target, tmp_path / "a.mp4").frames == frames
    assert codec.decode(target).shape == (3, frames, 32, 48)
    written = target.stat().st_mtime_ns
    assert codec.encode_file(source, target, **options, skip_existing=True).summary.frames == frames
    with pytest.raises(AdatokError, match="exists"):
        replace(codec, tau=0.5).encode_file(source, target, **options, skip_existing=True)
    assert target.stat().st_mtime_ns == written


@pytest.mark.parametrize("video", [torch.zeros(3, 2, 8, 8), moving_square(2).transpose(0, 1), moving_square(0)])
def test_a_tensor_of_another_layout_is_refused(video):
    with pytest.raises(UsageError, match=r"uint8 \[3, frames"):
        Codec().encode(video)


def test_exact_tokens_are_the_papers(image_model):
    latents = raw_latents(image_model, moving_square())
    clip = read_tokens(Codec(backbone=image_model, tau=0.05, exact=True, device="cpu").encode(moving_square()))
    assert torch.equal(clip.mask, temporal_l1_mask(latents, 0.05))
    t, y, x = clip.positions.T
    assert torch.equal(clip.tokens, latents[:, t, y, x].T.half().float())


def test_quantised_tokens_are_absolute_and_within_half_a_step(image_model):
    clip = read_tokens(Codec(backbone=image_model, tau=0.05, device="cpu").encode(moving_square()))
    error = clip.tokens - kept_values(raw_latents(image_model, moving_square()), clip.mask)
    assert error.abs().max() <= 0.501 * clip.tau * clip.backbone.step_per_tau


def test_a_range_is_a_slice_of_the_whole(coded):
    codec, data = coded
    copying = replace(codec, fill="copy")
    whole, part = read_tokens(data), read_tokens(data, start=7, frames=9)
    assert 0 < whole.mask[1:].float().mean() < 1
    assert (whole.frame_bounds[0], whole.frame_bounds[-1]) == (0, FRAMES)
    assert part.frame_bounds[0] <= 7 < part.frame_bounds[1] and part.frame_bounds[-2] < 16 <= part.frame_bounds[-1]
    first = whole.frame_bounds.index(part.frame_bounds[0])
    steps = slice(first, first + len(part.mask))
    assert torch.equal(part.mask, whole.mask[steps])
    assert torch.equal(copying.inpaint(part), copying.inpaint(whole)[:, steps])
    assert torch.equal(kept_values(copying.inpaint(part), part.mask), part.tokens)
    assert torch.equal(codec.decode(data, 7, 9), codec.decode(data)[:, 7:16])


def test_steps_of_a_video_model_start_again_at_each_restart(video_model):
    data = Codec(backbone=video_model, restart_seconds=1, device="cpu").encode(moving_square(), fps=10)
    assert read_tokens(data).frame_bounds == [0, 1, 5, 9, 10, 11, 15, 19, 20, 21, 23]


def test_export_holds_what_the_api_gives(coded, tmp_path):
    codec, data = coded
    clip = read_tokens(data, 3, 12)
    shapes = export_tokens(data, tmp_path / "kept", start=3, frames=12)
    saved = load_file(tmp_path / "kept")
    assert shapes == {name: tuple(tensor.shape) for name, tensor in saved.items()}
    assert saved.pop("frame_bounds").tolist() == clip.frame_bounds
    assert all(torch.equal(saved[name], getattr(clip, name)) for name in ("tokens", "positions", "mask"))
    with safe_open(tmp_path / "kept", "pt") as file:
        assert file.metadata()["weights_hash"] == clip.backbone.weights_hash
    # For LIT, a quantised lite file's tokens go back to 14-bit samples, which rounds them.
    for fill, tolerance in (("copy", 0), ("lit", 0.01 * clip.tau)):
        export_tokens(data, tmp_path / fill, dense=True, fill=fill, device="cpu", threads=1)
        expected = replace(codec, fill=fill).inpaint(read_tokens(data))
        assert (load_file(tmp_path / fill)["latents"] - expected).abs().mean() <= tolerance


def test_export_replaces_nothing_and_leaves_nothing_after_a_failure(tmp_path):
    source = tmp_path / "a.adatok"
    source.write_bytes(Codec(exact=True).encode(moving_square(2)))
    with pytest.raises(AdatokError, match="input"):
        export_tokens(source, source, force=True)
    with pytest.raises(UsageError, match="has 2 frames"):
        export_tokens(source, tmp_path / "a.safetensors", start=2)
    assert list(tmp_path.iterdir()) == [source]


def test_inpainting_uses_the_tokens_that_it_is_given(image_model):
    codec = Codec(backbone=image_model, tau=0.05, fill="copy", device="cpu")
    clip = read_tokens(codec.encode(moving_square()))
    assert torch.equal(codec.inpaint(replace(clip, tokens=clip.tokens * 2)), codec.inpaint(clip) * 2)
    with pytest.raises(UsageError, match="do not match"):
        codec.inpaint(replace(clip, tokens=clip.tokens[1:]))


def test_only_pixels_need_the_model_and_the_file_does_not_tell_where_it_was(image_model):
    data = Codec(backbone=image_model, tau=0.05, device="cpu").encode(moving_square(3))
    clip = read_tokens(data)
    assert "private-folder" not in repr(clip.context.header)
    assert Codec().inpaint(clip).shape == (4, 3, 5, 7)
    with pytest.raises(WeightsError, match="--backbone"):
        Codec().decode(data)


def test_encoding_and_calibrating_each_run_the_encoder_once_and_the_decoder_never(image_model, tmp_path):
    model, passes = load_backbone(image_model, "cpu").network.module, []
    video = tmp_path / "a.y4m"
    (tmp_path / "a.adatok").write_bytes(Codec(exact=True).encode(moving_square()))
    Codec(fast=True).decode_file(tmp_path / "a.adatok", video)
    with (
        model.encoder.register_forward_hook(lambda _, given, __: passes.extend(["encoder"] * len(given[0]))),
        model.decoder.register_forward_hook(lambda *_: passes.append("decoder")),
    ):
        Codec(backbone=image_model, device="cpu").encode_file(video, tmp_path / "b.adatok")
        assert passes == ["encoder"] * FRAMES
        found = calibrate([video], Goal("keep_rate", 0.5), EncodeSettings(backbone=image_model, device="cpu"))
        assert passes == ["encoder"] * FRAMES * 2
    assert found.chosen.keep_rate == pytest.approx(0.5, abs=0.02)


def test_tokens_come_from_a_tar_member_and_damage_names_its_file(tmp_path):
    path = tmp_path / "a.adatok"
    path.write_bytes(Codec(exact=True).encode(moving_square(3)))
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        shard.add(path, "a")
    with tarfile.open(tmp_path / "shard.tar") as shard:
        assert torch.equal(read_tokens(shard.extractfile("a")).tokens, read_tokens(str(path)).tokens)
    with pytest.raises(UsageError, match="has 3 frames"):
        read_tokens(io.BytesIO(path.read_bytes()), start=3)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DamagedFileError, match=r"a\.adatok: "):
        read_tokens(path)


@pytest.fixture
def folder(tmp_path):
    for name, video in {"a/1": moving_square(6), "b/1": moving_square(4, 16, 70), "c": moving_square(1)}.items():
        path = tmp_path / "tokens" / f"{name}.adatok"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(Codec(exact=True).encode(video))
    return tmp_path / "tokens"


def test_two_workers_pack_clips_of_different_shapes(folder):
    dataset = pickle.loads(pickle.dumps(TokenDataset(folder, frames=5)))
    batch, rest = DataLoader(dataset, batch_size=2, num_workers=2, collate_fn=pack, timeout=60)
    assert (len(batch), len(rest)) == (2, 1)
    codec = pickle.loads(pickle.dumps(Codec(fill="copy")))
    dense = codec.inpaint(batch.to("cpu"))
    assert dense.shape == (2, 384, 5, 3, 5)
    for index, clip in enumerate(batch):
        assert torch.equal(clip.tokens, dataset[index].tokens)
        assert torch.equal(batch.positions[batch.clip_index == index], dataset[index].positions)
    assert torch.equal(dense[1, :, :4, :1], codec.inpaint(dataset[1]))
    assert not dense[1, :, 4:].any()
    assert {tensor.device.type for tensor in (batch.to("meta").offsets, *batch.to("meta").masks)} == {"meta"}


def test_a_log_gives_each_finished_file_once(folder, monkeypatch):
    monkeypatch.chdir(folder)
    records = [
        {"status": "ok", "output": "a/1.adatok"},
        {"status": "error", "input": "c"},
        {"status": "skipped", "output": "a/1.adatok"},
        {"status": "ok", "output": "c.adatok"},
    ]
    log = Path("run.jsonl")
    log.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8-sig", newline="\r\n")
    dataset = TokenDataset("run.jsonl")
    monkeypatch.chdir(folder / "a")
    assert [len(clip.mask) for clip in dataset] == [6, 1]
    (folder / log).write_text('{"status": "ok", "outp')
    with pytest.raises(UsageError, match=r"run\.jsonl: line 1"):
        TokenDataset(folder / log)


def test_a_batch_cannot_mix_latent_spaces(image_model):
    clips = [read_tokens(Codec(backbone=name, exact=True).encode(moving_square(1))) for name in ("lite", image_model)]
    with pytest.raises(UsageError, match="one backbone"):
        pack(clips)


def test_real_sd_vae_round_trips_a_few_frames(footage, tmp_path):
    lite, path = Codec(exact=True, tau=0, fast=True), tmp_path / "a.adatok"
    lite.encode_file(footage["carphone_pristine"], path, fps=1)
    video = lite.decode(path, frames=1)[..., 32:96, 56:120].repeat(1, 3, 1, 1)
    video[:, 2, :16, :16] = 0
    data = Codec(backbone="sd-vae").encode(video)
    clip = read_tokens(data)
    assert (clip.backbone.name, clip.backbone.default_tau, clip.context.header.coding.storage) == (
        "sd-vae",
        0.5,
        "latents",
    )
    assert clip.mask[0].all() and not clip.mask[1].any() and clip.mask[2, :2, :2].all()
    model = load_backbone("sd-vae").network.module
    images = video[:, 1:].transpose(0, 1).to(model.device) / 127.5 - 1
    full_rate = (model(images).sample.clamp(-1, 1).transpose(0, 1).cpu() + 1) * 127.5
    assert psnr(Codec().decode(data)[:, 1:], video[:, 1:]) > psnr(full_rate, video[:, 1:]) - 0.3 > 18


def test_the_examples_encode_a_folder_and_train_on_it(footage, tmp_path):
    def run(script, *arguments):
        command = [sys.executable, Path(__file__).parents[2] / "examples" / script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/broken.mp4").write_text("not a video")
    for name in ("carphone_pristine", "bikes"):
        (tmp_path / f"clips/{name}.mp4").write_bytes(footage[name].read_bytes())
    encoded = run("encode_folder.py", "clips", "tokens", "--side", "16")
    assert (encoded.returncode, len(encoded.stdout.splitlines())) == (1, 2), encoded.stderr
    assert "broken.mp4" in encoded.stderr
    trained = run("train_on_tokens.py", "tokens", "--epochs", "4")
    assert trained.returncode == 0, trained.stderr
    losses = [float(line.split()[-1]) for line in trained.stdout.splitlines()]
    assert losses[-1] < losses[0]
