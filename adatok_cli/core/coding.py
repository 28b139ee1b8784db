"""What the stages know of each other: the coding settings, a backbone's facts, and coded and decoded steps."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from adatok_cli.core.errors import UsageError
from adatok_cli.core.media import FrameShape, PixelFormat, Planes

ReferenceName = Literal["motion", "last-kept"]
Preset = Literal["fast", "medium", "slow"]  # how hard the encoder searches
Fill = Literal["lit", "copy"]  # what becomes of dropped tokens

MAX_SPAN_STEPS = 32
MAX_SPAN_VALUES = 1 << 24  # bounds memory where steps are held as latents; a single step may be larger
MAX_TAU = 1_000_000  # far past any difference between tokens; it keeps the arithmetic finite


def check_tau(tau: float) -> None:
    if not 0 <= tau <= MAX_TAU:
        raise UsageError(f"tau must be a number from 0 to {MAX_TAU:,}, not {tau}")


@dataclass(frozen=True)
class BackboneSpec:
    """A backbone's facts. A file's header holds them, so tokens can be read with no weights."""

    name: str
    channels: int
    frame_stride: int  # the first step after a restart covers one frame, and each later step this many
    pixel_stride: int
    pixel_format: PixelFormat
    default_tau: float
    step_per_tau: float  # the quantiser's step over tau
    weights_hash: str

    def grid(self, shape: FrameShape) -> tuple[int, int]:
        """Rows and columns of tokens."""
        return -(-shape.height // self.pixel_stride), -(-shape.width // self.pixel_stride)

    def steps_for(self, frames: int) -> int:
        """The latent steps that cover the first `frames` frames after a restart."""
        return 1 + -(-(frames - 1) // self.frame_stride) if frames else 0

    def frames_for(self, steps: int) -> int:
        """The frames that the first `steps` steps after a restart cover, padding included."""
        return 1 + (steps - 1) * self.frame_stride if steps else 0


@runtime_checkable
class OwnBackbone(Protocol):
    """A user's own autoencoder, which stands where a backbone's name would."""

    spec: BackboneSpec

    def load(self, device: str) -> Any:
        """Give it as a Backbone."""


@dataclass(frozen=True)
class Tools:
    """The coding tools that a file of blocks uses. With all of them off, it is coded as in format version 1."""

    guards: bool = False  # a token may ask for a finer step and no filter, to keep a small detail
    separate_steps: bool = False  # each step names its references and has a stream of its own
    large_blocks: bool = False  # transforms of 32 and 64 across neighbouring kept tokens
    transform_kinds: bool = False  # a block picks its basis along each axis
    chroma_from_luma: bool = False
    fine_vectors: bool = False  # eighths of a pixel
    trellis: bool = False  # trellis-coded quantisation
    copies: bool = False  # a block may be predicted from elsewhere in its own picture
    chroma_step_16ths: int = 12  # of luma's step

    def __post_init__(self) -> None:
        if not 4 <= self.chroma_step_16ths <= 32:
            raise UsageError(f"chroma's step must be 4 to 32 sixteenths of luma's, not {self.chroma_step_16ths}")

    def without_motion(self) -> "Tools":
        return replace(self, separate_steps=False, fine_vectors=False)


@dataclass(frozen=True)
class Coding:
    """How tokens are chosen and stored."""

    tau: float
    reference: ReferenceName
    # float16: the paper's, unquantised. latents: quantised channel by channel. blocks: quantised blocks of pixels,
    # for a backbone with an exact way between latents and pixels.
    storage: Literal["float16", "latents", "blocks"]
    tools: Tools = Tools()

    def __post_init__(self) -> None:
        check_tau(self.tau)
        if self.reference == "motion" and self.storage != "blocks":
            raise UsageError("the motion reference needs the lite backbone without --exact; use --reference last-kept")
        if self.tools != (self.tools if self.reference == "motion" else self.tools.without_motion()):
            raise UsageError("only the motion reference has separate steps and vectors")

    @property
    def exact(self) -> bool:
        return self.storage == "float16"


@dataclass(frozen=True)
class CodedSpan:
    """Up to MAX_SPAN_STEPS consecutive latent steps, as one segment stores them."""

    restart: bool  # true where nothing before this span is needed to decode it
    kept_counts: tuple[int, ...]  # per step, in display order
    masks: bytes
    motion: bytes
    tokens: bytes
    shares: tuple[int, int] = (0, 0)  # where `tokens` holds whole steps: about how many bytes are masks, and motion

    @property
    def part_bytes(self) -> dict[str, int]:
        masks, motion = len(self.masks) + self.shares[0], len(self.motion) + self.shares[1]
        return {"masks": masks, "motion": motion, "tokens": len(self.tokens) - sum(self.shares)}


class Pixels(Protocol):
    """A step that is held as pixels."""

    def to_planes(self, shape: FrameShape) -> Planes: ...


@dataclass(frozen=True)
class HeldStep:
    """What the decoder holds for one step before any network runs: dropped tokens are at their reference.

    `blocks` storage gives a picture; the others give latents. The arrays may be shared with the loop: do not write.
    """

    mask: np.ndarray  # [rows, columns] bool, true where kept
    taus: np.ndarray  # [rows, columns] float32: tau as the look-ahead scaled it for each token
    latents: np.ndarray | None = None  # [rows, columns, channels] float32
    picture: Pixels | None = None
    guarded: np.ndarray | None = None  # [rows, columns] bool: tokens with a small detail, which no network may touch
    index: int = 0  # in display order, from the last restart
    descent: "Descent | None" = None  # with a picture from the loop


@dataclass(frozen=True)
class Rebuilt:
    """A step of blocks with all that the decoder knows of it, for LIT to read."""

    held: HeldStep
    references: tuple[int, ...]
    level: int
    motion: Any
    kept: Any
    predicted: np.ndarray | None  # the samples that the kept tokens replaced; None at a restart
    span_steps: tuple[int, ...]  # how many steps its span has at each level
    span_kept: tuple[int, ...]  # and how many tokens those keep

    @property
    def index(self) -> int:
        return self.held.index


@dataclass(frozen=True)
class Descent:
    """Lets a later stage follow the references, though it is given steps in display order."""

    fresh: tuple[Rebuilt, ...]  # the step and its ancestors in coding order, less those that came with earlier steps
    alive: frozenset[int]  # the steps so far that a later one may still be, or refer to
