"""What work needs in memory, and the refusal of work that cannot fit.

The figures are peak resident bytes for each pixel of a frame, above what the command takes for a 64x64 clip. They
were measured with `lite` on 1 to 100 frames of 1024x1024 to 4096x4096. Measure them again when a stage holds more.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from adatok_cli.container.header import Header
from adatok_cli.core import headroom
from adatok_cli.core.coding import Coding
from adatok_cli.core.errors import TooLargeError
from adatok_cli.core.media import FrameShape
from adatok_cli.core.text import format_bytes

GROUP_FRAMES = 17
LONG_FRAMES = 64  # every queue is full by then, so more frames need no more memory
WORKER_BYTES = 140 << 20  # a process with the codec loaded
_NEGLIGIBLE_BYTES = 32 << 20


@dataclass(frozen=True)
class Footprint:
    still: float
    group: float
    long: float
    long_threaded: float

    def bytes_for(self, shape: FrameShape, frames: float, threads: int) -> float:
        figures = (self.still, self.group, self.long_threaded if threads > 1 else self.long)
        return shape.width * shape.height * float(np.interp(frames, (1, GROUP_FRAMES, LONG_FRAMES), figures))


READING = Footprint(3, 24, 26, 30)  # 8-bit H.264; deeper samples double it
ENCODING_MOTION = Footprint(21, 123, 398, 466)  # on text, where the search for copies takes 8 for each step in hand
ENCODING_LAST_KEPT = Footprint(21, 123, 195, 195)
ENCODING_LATENTS = Footprint(26, 70, 70, 70)  # a pretrained network's own memory comes on top
RESERVED_BY_BLOCKS = Footprint(16, 70, 56, 56)  # buffers for the worst case, untouched, which only ulimit counts
DECODING_BLOCKS = Footprint(10, 72, 130, 205)
DECODING_LATENTS = Footprint(10, 40, 40, 40)
NETWORKS = Footprint(17, 60, 120, 320)
WRITING = Footprint(8, 25, 50, 50)  # H.264
EXPORTING = Footprint(17, 18, 18, 18)
SSIM = Footprint(4, 6, 6, 6)
VMAF = Footprint(29, 29, 29, 29)


@dataclass(frozen=True)
class Clip:
    shape: FrameShape
    frames: float  # infinity where nothing tells
    threads: int

    def __str__(self) -> str:
        return f"frames of {self.shape.width}x{self.shape.height}"

    def needs(self, *footprints: Footprint) -> float:
        return sum(footprint.bytes_for(self.shape, self.frames, self.threads) for footprint in footprints)

    def to_read(self) -> float:
        return self.needs(READING) * (2 if self.shape.bit_depth > 8 else 1)


def encoding(coding: Coding) -> Footprint:
    if coding.storage != "blocks":
        return ENCODING_LATENTS
    return ENCODING_MOTION if coding.reference == "motion" else ENCODING_LAST_KEPT


def decoding(header: Header, networks: bool) -> tuple[Footprint, ...]:
    tokens = DECODING_BLOCKS if header.coding.storage == "blocks" else DECODING_LATENTS
    return (tokens, NETWORKS) if networks and header.info.suits_networks and header.coding.tau else (tokens,)


def require_to_encode(source: Clip, size: tuple[int, int] | None, coding: Coding) -> None:
    coded = replace(source, shape=FrameShape(*size)) if size else source
    width, height = coded.shape.width, coded.shape.height

    def needed(divisor: int = 1, threads: int = source.threads) -> float:
        reading = replace(source, threads=threads).to_read()
        return reading + replace(coded, threads=threads).needs(encoding(coding)) / divisor**2

    sizes = {f"pass --size {width // n}x{height // n}": needed(n) for n in (2, 3, 4, 8, 16) if min(width, height) >= n}
    reserved = coded.needs(RESERVED_BY_BLOCKS) if coding.storage == "blocks" else 0
    require(needed(), f"to encode {coded}", {"pass --threads 1": needed(threads=1), **sizes}, reserved)


def require_to_decode(header: Header, frames: float, threads: int, networks: bool, then: tuple[Footprint, ...]) -> None:
    clip, alone = Clip(header.info.shape, frames, threads), Clip(header.info.shape, frames, 1)
    stages, fast = (*decoding(header, networks), *then), (*decoding(header, False), *then)
    plain = "--fill copy" if EXPORTING in then else "--fast"
    remedies = {
        "pass --threads 1": alone.needs(*stages),
        f"pass {plain}": clip.needs(*fast),
        f"pass {plain} --threads 1": alone.needs(*fast),
    }
    if WRITING in then:
        remedies["pass --fast --threads 1, and write .y4m"] = alone.needs(*decoding(header, False))
    require(clip.needs(*stages), f"to decode {clip}", remedies)


@dataclass
class Ledger:
    """What this process knows beyond the system's figures."""

    share: headroom.Share | None = None
    resident_bytes: int | None = None  # before any large work. The heap keeps what that frees, for the next to use
    largest_bytes: float = 0


ledger = Ledger()


def require(needed: float, purpose: str, remedies: Mapping[str, float], reserved: float = 0) -> None:
    """Raise unless there is room. `remedies` says what the work would need after each; the first that fits is named."""
    if needed < _NEGLIGIBLE_BYTES:
        return
    resident = headroom.resident_bytes()
    ledger.resident_bytes = min(ledger.resident_bytes or resident, resident)
    reusable = min(resident - ledger.resident_bytes, ledger.largest_bytes)
    share, scale = ledger.share, 1 + reserved / needed
    own_limit = (headroom.process_bytes() + reusable) / scale
    if share:
        share.claim(needed)  # first, so that two workers cannot both take the same room
    room = min(own_limit, share.total_bytes - share.others_bytes if share else headroom.machine_bytes() + reusable)
    if needed <= room:
        ledger.largest_bytes = max(ledger.largest_bytes, needed)
        return
    fitting = (remedy for remedy, bytes_then in remedies.items() if bytes_then <= 0.9 * room)
    remedy = next(fitting, "free some, or use a machine with more")
    if share:
        share.claim(0)
        if needed <= min(own_limit, share.total_bytes + WORKER_BYTES * (len(share.claims) - 1)):
            remedy = "use fewer --jobs"
    if room == own_limit:  # speak in the terms of the limit that was met
        needed, room = needed * scale, room * scale
    at_hand = format_bytes(max(room, 0))
    raise TooLargeError(f"needs about {format_bytes(needed)} of memory {purpose}, and {at_hand} is at hand; {remedy}")
