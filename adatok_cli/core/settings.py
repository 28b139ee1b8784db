"""Every setting of encoding and decoding, declared once.

A field's class says who takes it. The command line's options, `Codec`'s arguments, what a batch sends to its workers,
the header's options and the check of `--skip-existing` all follow from that.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Literal, get_args

from adatok_cli.core import values
from adatok_cli.core.coding import Fill, OwnBackbone, Preset, ReferenceName, check_tau
from adatok_cli.core.declaring import Spelling, setting
from adatok_cli.core.errors import UsageError
from adatok_cli.core.media import SIZE_LIMIT, is_ratio, is_within_size_limit
from adatok_cli.core.threads import thread_count

GoalName = Literal["keep_rate", "psnr", "bitrate", "vmaf"]

_MAX_SECONDS = 10**9

_coding = partial(Spelling, panel="Coding")
_decoding = partial(Spelling, panel="Decoding")
_part = partial(Spelling, panel="Part of the video")

_START = _part("--start", "Begin here: seconds, or 1:02:30.", "TIME", parse=values.parse_time)
_DURATION = _part("--duration", "Stop after this long.", "TIME", parse=values.parse_duration)
_SALVAGE = _part("--salvage", "Keep what is readable of a damaged input; report the rest.")


@dataclass(frozen=True)
class Goal:
    """What tau is calibrated for: a keep rate from 0 to 1, a PSNR in dB, a VMAF, or the file's bits a second."""

    kind: GoalName
    value: float

    def __post_init__(self) -> None:
        if self.kind == "keep_rate" and not 0 < self.value <= 1:
            raise UsageError(f"the keep rate must be above 0 and at most 1, not {self.value}")
        if self.kind == "vmaf" and not 0 < self.value <= 100:
            raise UsageError(f"the VMAF must be above 0 and at most 100, not {self.value:g}")
        if not 0 < self.value < math.inf:
            raise UsageError(f"the {self.kind} must be a number above 0, not {self.value}")


def _target(kind: GoalName, help: str, metavar: str, parse: Callable[[str], float]) -> Spelling:
    return Spelling(
        "--" + kind.replace("_", "-"),
        help,
        metavar,
        panel="Target (give one, and tau is found for it)",
        parse=lambda text: Goal(kind, parse(text)),
        show=lambda goal: goal.value if goal.kind == kind else None,
    )


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Where work runs. It is no part of what the work gives."""

    device: str = setting("auto", Spelling("--device", "Where networks run.", "auto|cpu|cuda|mps"))
    threads: int | None = setting(
        None, Spelling("--threads", "Threads in all. Default: the usable cores.", "N", least=1)
    )


@dataclass(frozen=True, kw_only=True)
class Structure:
    """How the encoder goes about a clip. `Codec` takes these, and the header's options hold them."""

    restart_seconds: float | None = setting(  # infinity for never, not even at a cut
        None,
        _coding(
            "--restart",
            "Time between seek points. Default: 10 seconds.",
            "SECONDS|never",
            parse=values.parse_restart,
            show=lambda seconds: "never" if seconds == math.inf else seconds,
        ),
        flag=0,
    )
    preset: Preset = setting(
        "medium", _coding("--preset", "Slower makes a smaller file of the same quality. Default: medium."), flag=8
    )


@dataclass(frozen=True, kw_only=True)
class Options(Structure):
    """The encoder's settings that decoding does not need. They tell whether a file is the one that a command makes.

    Files store them, so a flag or a default never changes. None leaves the source as it is.
    """

    goal: Goal | None = setting(
        None,
        _target("keep_rate", "Share of tokens kept: 0.4 or 40%.", "R", values.parse_keep_rate),
        _target("vmaf", "How good it looks, up to 100: 93 is close to the source.", "V", values.parse_number),
        _target("psnr", "Quality of the decoded frames.", "DB", values.parse_number),
        _target("bitrate", "Bits a second, with sound: 800k, 2M.", "RATE", values.parse_bitrate),
        flag=7,
    )
    start_seconds: float | None = setting(None, _START, flag=2)
    duration_seconds: float | None = setting(None, _DURATION, flag=3)
    size: tuple[int, int] | None = setting(  # width, height
        None,
        _part("--size", "Scale frames to this size.", "WxH", parse=values.parse_size, show="{0[0]}x{0[1]}".format),
        flag=4,
    )
    fps: Fraction | None = setting(
        None,
        _part("--fps", "Resample a video, or time a folder of images.", "RATE", parse=values.parse_fps, show=str),
        flag=5,
    )
    audio: bool = setting(True, _part("--no-audio", "Leave out the sound."), flag=1)
    salvage: bool = setting(False, _SALVAGE, flag=6)

    def __post_init__(self) -> None:
        _check_time_range(self.start_seconds, self.duration_seconds)
        if self.restart_seconds is not None and not self.restart_seconds > 0:
            raise UsageError(f"--restart must be a number of seconds above 0, or never, not {self.restart_seconds}")
        if self.preset not in get_args(Preset):
            raise UsageError(f"there is no preset named {self.preset!r}; use fast, medium or slow")
        if self.size and not is_within_size_limit(*self.size):
            raise UsageError(f"--size must be at least 1x1 and at most {SIZE_LIMIT}")
        if self.fps is not None and not is_ratio(self.fps):
            raise UsageError(f"--fps must be a rate above 0, such as 24 or 30000/1001, not {self.fps}")


@dataclass(frozen=True, kw_only=True)
class Method:
    """How tokens are chosen and stored. `Codec` takes these, and they make the header's `Coding`."""

    tau: float | None = setting(
        None,
        _coding(
            "--tau", "Higher keeps fewer tokens: a smaller file. Default: by backbone; finer for 16-bit grey.", "T"
        ),
    )
    reference: ReferenceName | None = setting(
        None, _coding("--reference", "What a token is compared with. Default: motion for lite, else last-kept.")
    )
    exact: bool = setting(False, _coding("--exact", "The paper to the letter: last-kept, float16, no quantiser."))


@dataclass(frozen=True, kw_only=True)
class EncodeSettings(Hardware, Options, Method):
    backbone: str | OwnBackbone = setting(
        "lite",
        _coding(
            "--backbone", "lite (default), sd-vae, cosmos, omni, or a diffusers hub id or folder.", "NAME", parse=str
        ),
    )

    def __post_init__(self) -> None:
        # Each of these refuses what is wrong whatever the input.
        super().__post_init__()
        thread_count(self.threads)
        check_tau(self.tau or 0)


@dataclass(frozen=True, kw_only=True)
class Refilling:
    """What becomes of dropped tokens. `Codec` takes these."""

    fill: Fill = setting("lit", _decoding("--fill", "Inpaint dropped tokens (default), or copy them."))
    lit: str | None = setting(None, _decoding("--lit", "Which inpainting transformer to use.", "small|paper|FILE"))
    fast: bool = setting(False, _decoding("--fast", "The same as --fill copy: run no LIT."))

    @property
    def runs_lit(self) -> bool:
        return self.fill == "lit" and not self.fast


@dataclass(frozen=True, kw_only=True)
class Rendering(Refilling):
    """All that shapes a decoded video."""

    show_mask: bool = setting(False, _decoding("--show-mask", "Tint the dropped tokens."))
    start_seconds: float | None = setting(None, _START)
    duration_seconds: float | None = setting(None, _DURATION)
    salvage: bool = setting(False, _SALVAGE)
    codec: str | None = setting(None, _decoding("--codec", "The output's: h264, hevc, av1, vp9 or ffv1.", "NAME"))
    crf: float | None = setting(None, _decoding("--crf", "Its quality; lower is better and larger.", "N"))
    tags: dict[str, str] = field(default_factory=dict)  # added to the output's
    backbone: str | OwnBackbone | None = setting(
        None, _decoding("--backbone", "The model's folder or hub id, for a file made with one.", "NAME", parse=str)
    )


@dataclass(frozen=True, kw_only=True)
class DecodeSettings(Hardware, Rendering):
    def __post_init__(self) -> None:
        _check_time_range(self.start_seconds, self.duration_seconds)
        thread_count(self.threads)
        if self.fill not in ("lit", "copy"):
            raise UsageError(f"--fill must be lit or copy, not {self.fill!r}")


@dataclass(frozen=True, kw_only=True)
class Gates:
    """What `compare` measures, and the means that a file must reach."""

    vmaf: bool = setting(True, Spelling("--no-vmaf", "Leave out VMAF, the slowest measure."))
    min_vmaf: float | None = setting(
        None, Spelling("--min-vmaf", "Fail a file whose mean VMAF is lower.", "V", parse=values.parse_number)
    )
    min_psnr_db: float | None = setting(
        None, Spelling("--min-psnr", "Fail a file whose PSNR is lower.", "DB", parse=values.parse_number)
    )

    def __post_init__(self) -> None:
        if self.min_vmaf is not None and not self.vmaf:
            raise UsageError("--min-vmaf needs the measure that --no-vmaf leaves out; give one or the other")
        if not 0 <= (self.min_vmaf or 0) <= 100:
            raise UsageError(f"--min-vmaf must be from 0 to 100, not {self.min_vmaf:g}")


def _check_time_range(start_seconds: float | None, duration_seconds: float | None) -> None:
    if start_seconds is not None and not 0 <= start_seconds < _MAX_SECONDS:
        raise UsageError(f"--start must be a time from 0 to {_MAX_SECONDS} s, not {start_seconds}")
    if duration_seconds is not None and not 0 < duration_seconds < _MAX_SECONDS:
        raise UsageError(f"--duration must be a time above 0 and under {_MAX_SECONDS} s, not {duration_seconds}")
