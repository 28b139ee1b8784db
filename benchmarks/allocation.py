"""The paper's rule against its peers' ways of allocating tokens, on one image backbone at equal keep rates.

These are the peers' rules, not their models. Dropped tokens are copied, since LIT is trained on the paper's masks.
Every rule keeps step 0 whole, so keep rate and PSNR are of the later steps. Times are CPU seconds on one thread.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from adatok_cli import temporal_l1_mask
from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone
from adatok_cli.core.media import Planes
from adatok_cli.core.quality import Psnr
from adatok_cli.core.values import parse_size
from adatok_cli.video.pixels import yuv420_converter
from adatok_cli.video.reader import VideoReader

TIMED_SECONDS = 0.5
TITLES = ("Rule", "Kept", "PSNR (dB)", "Decoder passes", "Choosing (ms)", "With the encoder")


def timed[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    """Quick work is repeated, and its least time counts: a first call pays for fresh memory."""
    times = []
    while sum(times) < TIMED_SECONDS:
        started = time.process_time()
        result = work()
        times.append(time.process_time() - started)
    return result, min(times)


class Clip:
    """A clip's frames and its latents [steps, rows, columns, C]."""

    def __init__(self, path: Path, backbone: Backbone, frames: int, size: tuple[int, int] | None) -> None:
        self.backbone = backbone
        with VideoReader(path, pixel_format=backbone.spec.pixel_format, audio=False, size=size) as reader:
            self.info, self.frames = reader.info, [frame.planes for frame in islice(reader.frames(), frames)]
        next(backbone.encode(self.frames[:1], self.info.shape))  # the first call is slower
        steps, self.encoder_seconds = timed(lambda: list(backbone.encode(self.frames, self.info.shape)))
        self.latents = np.stack(steps)
        self.z = torch.from_numpy(self.latents).movedim(-1, 0)

    def decode(self, step: np.ndarray) -> Planes:
        return next(self.backbone.decode([step], self.info.shape))

    def errors(self, reference: Planes, decoded: Planes) -> np.ndarray:
        """[rows, columns]: the squared error against another frame, added up within each token."""
        total = np.zeros(self.latents.shape[1:3])
        for source, plane in zip(reference, decoded, strict=True):
            side, squares = self._side(plane), np.square(np.subtract(source, plane, dtype=np.float32))
            rows = np.add.reduceat(squares, range(0, squares.shape[0], side), 0)
            total += np.add.reduceat(rows, range(0, squares.shape[1], side), 1)
        return total

    def where(self, mask: np.ndarray, kept: Planes, others: Planes) -> Planes:
        """A frame put together token by token."""
        sides = [self._side(plane) for plane in kept]
        return tuple(
            np.where(mask.repeat(side, 0).repeat(side, 1)[: new.shape[0], : new.shape[1]], new, old)
            for side, new, old in zip(sides, kept, others, strict=True)
        )

    def shown(self, mask: np.ndarray) -> list[Planes]:
        """The frames after the first, with dropped tokens copied."""
        last_kept = np.maximum.accumulate(mask * np.arange(len(mask))[:, None, None])
        return [self.decode(step) for step in np.take_along_axis(self.latents, last_kept[1:, ..., None], 0)]

    def psnr_db(self, mask: np.ndarray) -> float:
        psnr = Psnr(self.info.shape.bit_depth)
        to_yuv = yuv420_converter(self.info, self.backbone.spec.pixel_format, self.info)
        for source, planes in zip(self.frames[1:], self.shown(mask), strict=True):
            psnr.add(to_yuv(source), to_yuv(planes))
        return psnr.db

    def _side(self, plane: np.ndarray) -> int:
        return self.backbone.spec.pixel_stride // round(self.info.shape.height / len(plane))


def last_kept(clip: Clip, tau: float) -> np.ndarray:
    return temporal_l1_mask(clip.z, tau).numpy()


def previous_step(clip: Clip, count: int) -> np.ndarray:
    """RLT's score, with EVS's threshold: a percentile for each clip."""
    return highest(np.stack([np.abs(step - before).mean(-1) for before, step in pairwise(clip.latents)]), count)


def binary_search(clip: Clip, most_error: float) -> tuple[np.ndarray, int]:
    """ElasticTok's: for each step, the fewest tokens that decode within an error. It learns its tokens' order, and
    here those that changed most come first. Also gives the number of steps that it decoded."""
    held, masks, decodes = clip.latents[0], [np.ones(clip.latents.shape[1:3], bool)], 0
    for source, step in zip(clip.frames[1:], clip.latents[1:], strict=True):
        ranks = ranks_of(np.abs(step - held).mean(-1))
        low, high = 0, ranks.size
        while low < high:
            count, decodes = (low + high) // 2, decodes + 1
            error = clip.errors(source, clip.decode(np.where(ranks[..., None] < count, step, held))).sum()
            low, high = (low, count) if error <= most_error else (count + 1, high)
        masks.append(ranks < high)
        held = np.where(masks[-1][..., None], step, held)
    return np.stack(masks), decodes


def decoder_score(clip: Clip, decoded: list[Planes], least_error: float) -> np.ndarray:
    """InfoTok's: a score from one full-rate decode. It learns what to drop, and here a token's score is how far its
    decoded pixels are from those of the last kept one. Against the source, the backbone's own error would drown it."""
    held, masks = decoded[0], [np.ones(clip.latents.shape[1:3], bool)]
    for planes in decoded[1:]:
        masks.append(clip.errors(planes, held) >= least_error)
        held = clip.where(masks[-1], planes, held)
    return np.stack(masks)


def random_choice(clip: Clip, count: int) -> np.ndarray:
    return highest(np.random.default_rng(0).random(clip.latents[1:].shape[:-1]), count)


def ranks_of(scores: np.ndarray) -> np.ndarray:
    """0 for the highest."""
    return np.argsort(np.argsort(-scores, None, kind="stable")).reshape(scores.shape)


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The mask of all of step 0, and of the best `count` tokens by the later steps' scores."""
    mask = np.zeros((len(scores) + 1, *scores.shape[1:]), bool)
    mask[0] = True
    mask[1:].flat[np.argpartition(-scores, count - 1, None)[:count]] = True
    return mask


def threshold_keeping(rule: Callable[[float], np.ndarray], count: float, low: float, high: float) -> float:
    """A threshold is calibrated once for a backbone, so this search is no part of a rule's time."""
    for _ in range(36):
        middle = (low + high) / 2
        low, high = (middle, high) if rule(middle)[1:].sum() > count else (low, middle)
    return high


class Figures(NamedTuple):
    keep_rate: float
    psnr_db: float
    decoder_passes: float
    choosing_seconds: float
    total_seconds: float  # with the encoder


def measure(clip: Clip, keep_rate: float) -> dict[str, Figures]:
    """The search is asked for the error that the paper's rule has at `keep_rate`. It cannot be asked for a rate, so the
    other rules are then held to the number of tokens that it kept."""

    def figures(mask: np.ndarray, seconds: float, decoder_passes: float = 0) -> Figures:
        return Figures(mask[1:].mean(), clip.psnr_db(mask), decoder_passes, seconds, clip.encoder_seconds + seconds)

    papers_rule = partial(last_kept, clip)
    tau_keeping = partial(threshold_keeping, papers_rule, low=0, high=float(np.ptp(clip.latents)))
    shown = clip.shown(papers_rule(tau_keeping(keep_rate * clip.latents[1:, ..., 0].size)))
    most_error = np.mean([clip.errors(*pair).sum() for pair in zip(clip.frames[1:], shown, strict=True)])
    (searched, decodes), search_seconds = timed(partial(binary_search, clip, most_error))
    search_passes, count = decodes / len(shown), int(searched[1:].sum())

    decoded, pass_seconds = timed(lambda: [clip.decode(step) for step in clip.latents])
    scored_rule = partial(decoder_score, clip, decoded)
    worst = 3 * 4.0**clip.info.shape.bit_depth * clip.backbone.spec.pixel_stride**2  # of one token's three planes
    scored, score_seconds = timed(partial(scored_rule, threshold_keeping(scored_rule, count, 0, worst)))
    return {
        "**The paper's**: change from the last kept": figures(*timed(partial(papers_rule, tau_keeping(count)))),
        "Change from the previous step (RLT, EVS)": figures(*timed(partial(previous_step, clip, count))),
        "Binary search (ElasticTok)": figures(searched, search_seconds, search_passes),
        "Score from one decoder pass (InfoTok)": figures(scored, pass_seconds + score_seconds, 1),
        "Random": figures(*timed(partial(random_choice, clip, count))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--backbone", default="lite")
    parser.add_argument("--frames", type=int, default=33)
    parser.add_argument("--size", type=parse_size, metavar="WxH")
    parser.add_argument("--keep-rate", type=float, default=0.62, help="sets the error that the search is asked for")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    backbone = load_backbone(arguments.backbone, "cpu")
    if backbone.spec.frame_stride != 1 or arguments.frames < 2:
        parser.error("it needs two frames or more, and a backbone that decodes one frame at a time")
    clips = (Clip(path, backbone, arguments.frames, arguments.size) for path in arguments.clips)
    results = [measure(clip, arguments.keep_rate) for clip in clips]
    means = {name: Figures(*np.mean([result[name] for result in results], 0)) for name in results[0]}
    papers_seconds = next(iter(means.values())).total_seconds
    print("| " + " | ".join(TITLES) + " |\n" + "|---" * len(TITLES) + "|")
    for name, (kept, psnr_db, passes, seconds, total_seconds) in means.items():
        cost = f"{passes:.1f} | {1000 * seconds:,.2f} | {total_seconds / papers_seconds:.1f}×"
        print(f"| {name} | {kept:.1%} | {psnr_db:.2f} | {cost} |")


if __name__ == "__main__":
    main()
