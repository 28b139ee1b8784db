"""One whole training run: from videos to a weights file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.core.access import is_pipe, model_files
from adatok_cli.core.device import resolve_device
from adatok_cli.core.errors import UsageError
from adatok_cli.core.output import atomic_output, check_target, make_folder
from adatok_cli.core.threads import thread_count
from adatok_cli.core.torch_guards import building
from adatok_cli.lit.files import CONFIG_KEY, config_for, serialise
from adatok_cli.lit.network import Network
from adatok_cli.training.evaluation import gains_db
from adatok_cli.training.excerpts import Framing, VideoExcerpt, cached_excerpt, digest, plan_excerpts, read_excerpt
from adatok_cli.training.loop import Fitted, Progress, fit
from adatok_cli.training.task import SCALES, Task

MAX_HELD_BACK = 6


@dataclass(frozen=True)
class TrainSettings:
    backbone: str
    network: Literal["lit", "agnostic"]
    lit_size: str
    framing: Framing
    minutes: float  # for making examples and training; encoding the excerpts and the last check come on top
    memory_gib: float  # for examples
    cache: Path
    device: str
    threads: int | None = None

    def __post_init__(self) -> None:
        for option, value in (("--minutes", self.minutes), ("--memory", self.memory_gib)):
            if not (math.isfinite(value) and value > 0):
                raise UsageError(f"{option} must be a number above 0, not {value}")


@dataclass(frozen=True)
class TrainResult:
    parameters: int
    fitted: Fitted
    held_back: list[tuple[Path, dict[str, float]]]  # each excerpt's video, and `gains_db`


def train(
    videos: Sequence[Path], target: Path, settings: TrainSettings, *, force: bool, progress: Progress
) -> TrainResult:
    """Running it again after an interruption goes on where it stopped."""
    models = model_files(settings.backbone)
    check_target(target, force=force, inputs=videos, also_read=models)
    if pipe := next(filter(is_pipe, videos), None):
        raise UsageError(f"{pipe} is a pipe, and training reads a video several times; save it to a file first")
    backbone = load_backbone(settings.backbone, settings.device)
    if settings.network != "lit" and not isinstance(backbone, Invertible):
        raise UsageError(f"--network {settings.network} learns from pixels; leave out --backbone")
    training, held_back = _split(plan_excerpts(videos, settings.framing))
    make_folder(settings.cache, inputs=videos)
    excerpts = []
    for excerpt in training + held_back:
        excerpts.append(cached_excerpt(excerpt, settings.framing, backbone, settings.cache))
        progress("excerpts", len(excerpts), len(training + held_back))
    task = _task(settings, backbone, excerpts[: len(training)])
    run = (
        target.resolve(),
        training,
        backbone.spec.weights_hash,
        replace(settings, minutes=1, memory_gib=1, device="", threads=None),
        CONFIG_KEY,
    )
    checkpoint = settings.cache / f"checkpoint-{digest(run):016x}.safetensors"
    room_bytes, threads = settings.memory_gib * 2**30, thread_count(settings.threads)
    fitted = fit(task, settings.minutes * 60, room_bytes, checkpoint, progress, threads=threads, inputs=videos)
    with atomic_output(target, force=force, inputs=videos, also_read=models) as temporary:
        temporary.write_bytes(serialise(task.network.config, task.network.arrays()))
    checkpoint.unlink()
    gains = []
    for excerpt, unseen in zip(held_back, excerpts[len(training) :], strict=True):
        frames, shape = read_excerpt(excerpt, settings.framing, backbone.spec.pixel_format)
        latents = np.stack(list(backbone.encode(frames, shape))) if isinstance(backbone, Invertible) else unseen
        gains.append((excerpt.video, gains_db(target.absolute(), settings.device, backbone, latents, frames, shape)))
        progress("checks", len(gains), len(held_back))
    return TrainResult(sum(parameter.numel() for parameter in task.network.parameters()), fitted, gains)


def _split(plans: list[list[VideoExcerpt]]) -> tuple[list[VideoExcerpt], list[VideoExcerpt]]:
    """Hold back about one video in eight, or of a single video one excerpt in eight."""
    groups = plans if len(plans) > 1 else [[excerpt] for excerpt in plans[0]]
    count = min(MAX_HELD_BACK, -(-(len(groups) - 1) // 8))
    held = {(2 * index + 1) * len(groups) // (2 * count) for index in range(count)}
    training = [excerpt for index, group in enumerate(groups) if index not in held for excerpt in group]
    return training, [groups[index][len(groups[index]) // 2] for index in sorted(held)]


def _task(settings: TrainSettings, backbone: Backbone, excerpts: Sequence[np.ndarray]) -> Task:
    device = resolve_device(settings.device)
    with building():
        torch.default_generator.manual_seed(0)
        network = Network(config_for(None if settings.network == "agnostic" else backbone.spec, settings.lit_size))
    return Task(network.to(device), backbone, excerpts, SCALES[device.type])
