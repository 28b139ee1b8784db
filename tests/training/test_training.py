import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from adatok_cli.cli.app import run
from adatok_cli.core.threads import Workers
from adatok_cli.lit.files import config_for
from adatok_cli.lit.network import Network
from adatok_cli.lite.backbone import Lite
from adatok_cli.training import job
from adatok_cli.training.excerpts import Framing, VideoExcerpt
from adatok_cli.training.loop import fit
from adatok_cli.training.pool import Pools
from adatok_cli.training.task import SCALES, Task
from adatok_cli.training.trainer import Trainer

CPU = torch.device("cpu")
QUICK = ["--minutes", "0.02", "--frames", "6", "--crop", "64", "--device", "cpu"]


@pytest.mark.parametrize("network", ["lit", "agnostic"])
def test_train_writes_weights_and_reports_on_a_clip_it_held_back(footage, tmp_path, capsys, network):
    videos, weights = [str(footage[name]) for name in ("carphone_pristine", "bikes")], tmp_path / "own.safetensors"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adatok_cli.training.excerpts.WANTED_EXCERPTS", 2)
        assert run(["train", *videos, "-o", str(weights), "--network", network, "--json", *QUICK]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["steps"] > 0 and [clip["input"] for clip in report["held_back"]] == videos[1:]
    assert np.isfinite(report["gain_db"]["exact"])
    assert {path.suffix for path in Path(f"{weights}.cache").iterdir()} == {".npy"}
    tokens, mode = str(tmp_path / "a.adatok"), ["--exact"] * (network == "agnostic")
    assert run(["encode", videos[0], "-o", tokens, "--duration", "0.2", "--reference", "last-kept", *mode]) == 0
    assert run(["decode", tokens, "-o", str(tmp_path / "a.y4m"), "--lit", str(weights)]) == 0


def test_an_interrupted_run_resumes_without_encoding_again(footage, tmp_path, monkeypatch):
    monkeypatch.setattr("adatok_cli.training.excerpts.WANTED_EXCERPTS", 1)
    settings = job.TrainSettings("lite", "lit", "small", Framing(6, 64, None), 5, 1e-6, tmp_path / "cache", "cpu")
    arguments = [footage["carphone_pristine"]], tmp_path / "own.safetensors"

    def interrupt(stage, done, total):
        if stage == "steps" and done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.train(*arguments, settings, force=False, progress=interrupt)
    assert not arguments[1].exists()
    monkeypatch.setattr("adatok_cli.training.excerpts.read_excerpt", None)
    result = job.train(*arguments, replace(settings, minutes=1e-4), force=False, progress=lambda *_: None)
    assert result.fitted.resumed_at_step == 3 and arguments[1].exists()


def test_bad_input_gets_one_line_and_no_output(footage, tmp_path, capsys):
    video, target, text = str(footage["bikes"]), str(tmp_path / "own.safetensors"), tmp_path / "notes.mp4"
    text.write_text("not a video")
    for code, words, arguments in [
        (1, "notes.mp4", [video, str(text), "-o", target]),
        (1, "absent.mp4", [str(tmp_path / "absent.mp4"), "-o", target]),
        (1, "exists", [video, "-o", str(text)]),
        (2, "--minutes", [video, "-o", target, "--minutes", "nan"]),
    ]:
        assert run(["train", *arguments]) == code
        (line,) = capsys.readouterr().err.splitlines()
        assert words in line
    assert list(tmp_path.iterdir()) == [text]


@pytest.mark.parametrize(("videos", "each", "held"), [(1, 1, 0), (1, 9, 1), (2, 3, 1), (20, 1, 3), (139, 1, 6)])
def test_nothing_held_back_is_trained_on(videos, each, held):
    plans = [[VideoExcerpt(Path(str(video)), start) for start in range(each)] for video in range(videos)]
    training, held_back = job._split(plans)
    assert training and len(held_back) == held and not set(training) & set(held_back)
    assert videos == 1 or not {excerpt.video for excerpt in training} & {excerpt.video for excerpt in held_back}


class Toy:
    """A backbone without an exact way back, whose pixels depend on its first channel alone."""

    spec = replace(Lite.spec, channels=2, default_tau=0.3, step_per_tau=0.5, weights_hash="1" * 16)

    def render(self, latents):
        return latents[..., 0].tanh()


def toy_task(backbone, excerpts, kind, clips):
    torch.manual_seed(0)
    scale = replace(SCALES["cpu"], chain_pixels=32, chains=2)
    task, pools = Task(Network(config_for(backbone.spec, "small")), backbone, excerpts, scale), Pools({kind: 1e7}, CPU)
    for seed in range(clips):
        for example in task.examples(kind, seed):
            pools.add(kind, example)
    batch = pools[kind].draw(6, torch.tensor(float(len(pools[kind]))))
    return task.network, task.objectives(CPU)[kind], pools, batch


def waves():
    time, rows, columns, channels = np.indices((14, 8, 8, 2))
    paces = np.random.default_rng(0).uniform(0.1, 0.5, (4, 2))
    return [np.sin(rows * a + (columns + time * b) / 2 + channels) for a, b in paces]


def noise():
    return [np.random.default_rng(0).integers(100, 140, (1, 6, 32, 32), np.uint8).repeat(9, 0)]


@pytest.mark.parametrize(
    ("backbone", "excerpts", "kind", "steps", "share"),
    [(Toy(), waves(), "refill", 40, 0.7), (Lite(), noise(), "mend", 12, 0.998)],
)
def test_training_learns_to_beat_copying(backbone, excerpts, kind, steps, share):
    network, objective, pools, batch = toy_task(backbone, excerpts, kind, 4)
    trainer, before = Trainer(network, {kind: objective}, pools, Workers(1)), objective.loss(network, batch).item()
    for _ in range(steps):
        trainer.step(1e-3)
    assert objective.loss(network, batch).item() < share * before


def test_training_keeps_making_new_examples(tmp_path):
    task = Task(Network(config_for(Toy.spec, "small")), Toy(), waves(), SCALES["cpu"])
    added = []

    def stop(stage, done, total):
        if stage == "steps" and done == 12:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Pools, "add", lambda *given, add=Pools.add: (added.append(given[1]), add(*given)))
        fit(task, 600, 1, tmp_path / "checkpoint", stop, threads=1)  # with room for one example
    assert len(added) * task.scale.uses >= 11 * task.scale.latent_crops


def test_a_kept_tokens_error_counts_for_the_steps_that_inherit_it():
    network, objective, _, batch = toy_task(Lite(), noise(), "mend", 2)
    batch["wanted"][:, 1:], batch["weight"][:, 0] = 0, 0  # only the restart is mended, and only later steps are scored
    assert torch.autograd.grad(objective.loss(network, batch), network.mend.gate.weight)[0].any()


def test_the_pixel_loss_reaches_lit_through_the_decoder():
    network, objective, _, batch = toy_task(Toy(), waves(), "refill", 4)
    without, through = (
        torch.autograd.grad(
            replace(objective.loss, rendered=(6, 8), rendered_share=share)(network, batch), network.refill.gate.bias
        )[0]
        for share in (-1, 1)
    )
    first_channel_moved, second_channel_moved = (through - without).view(-1, 2).abs().sum(0) > 1e-6
    assert first_channel_moved and not second_channel_moved
