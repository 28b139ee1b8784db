"""The kinds of target that tau can be found for. All that differs between them is declared here."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from adatok_cli.core.text import format_bitrate

VMAF_CEILING = 101  # what a VMAF lacks of this grows about as a power of tau. At 100, it could be 0


@dataclass(frozen=True)
class Point:
    """What one tau gives."""

    tau: float
    keep_rate: float
    psnr_db: float | None  # decoding is dearer than encoding, so it is measured only for a goal of quality or a sweep
    bits_per_second: float  # of the files, sound included
    vmaf: float | None = None  # measured only for a goal of VMAF


@dataclass(frozen=True, kw_only=True)
class GoalKind:
    """A figure that falls, on the whole, as tau rises."""

    of: Callable[[Point], float]
    words: Callable[[float], str]
    is_quality: bool  # more is better, and measuring takes a decode; the others are budgets, of which less is better
    miss: Callable[[float, float], float] = operator.sub  # of a value from the target
    tolerance: float  # the largest miss of a finished file
    aim: float  # the miss at which a search on a sample ends
    settles: bool  # whether a better value will do where the figure jumps over the target
    counts_sound: bool = False
    straightened: Callable[[float], float] = float  # about linear in the logarithm of tau
    slope: float  # of that, for each doubling of tau: only a first guess
    sampled_figure: str  # the field of a sample's Estimate that decides it
    sampling_error: float  # the standard error that a sample is widened to reach
    most_sampled_share: float
    window_frames: int = 65  # a restart and whole groups
    searched_windows: int = 8  # of one clip, on which each tau is tried
    checked_frames: int = 0  # on which the tau that they give is then tried, even if they agree
    trusted_from_frames: float = math.inf  # a clip so long is left to its sample, and the file is not measured


GOAL_KINDS = {
    "keep_rate": GoalKind(
        of=lambda point: point.keep_rate,
        words="{:.1%} kept".format,
        is_quality=False,
        tolerance=0.02,
        aim=0.005,
        settles=False,  # it is asked for to compare files at one rate
        straightened=lambda share: math.log((share + 0.002) / (1.002 - share)),
        slope=-0.9,
        sampled_figure="keep_rate",
        sampling_error=0.007,
        most_sampled_share=1,
    ),
    "psnr": GoalKind(
        of=lambda point: point.psnr_db or 0,
        words="{:.1f} dB".format,
        is_quality=True,
        tolerance=0.2,
        aim=0.1,
        settles=True,
        slope=-3.8,
        sampled_figure="noise",
        sampling_error=0.05,  # 0.2 dB
        most_sampled_share=0.05,
    ),
    "vmaf": GoalKind(
        of=lambda point: point.vmaf or 0,
        words="a VMAF of {:.1f}".format,
        is_quality=True,
        tolerance=0.75,  # of the 1 that is promised; the rest is for scoring only some frames
        aim=0.25,
        settles=True,
        straightened=lambda vmaf: -math.log(VMAF_CEILING - vmaf),
        slope=-0.55,
        sampled_figure="vmaf_loss",
        sampling_error=0.03,
        most_sampled_share=0.05,
        # Finding tau may cost a long clip a quarter of its encode, which rules out a second one.
        window_frames=17,
        searched_windows=5,
        checked_frames=1100,
        trusted_from_frames=3000,
    ),
    "bitrate": GoalKind(
        of=lambda point: point.bits_per_second,
        words=format_bitrate,
        is_quality=False,
        miss=lambda value, target: value / target - 1,
        tolerance=0.05,
        aim=0.02,
        settles=True,
        counts_sound=True,
        straightened=math.log,
        slope=-0.75,
        sampled_figure="bytes",
        sampling_error=0.04,
        most_sampled_share=0.15,
    ),
}
