"""What a reader does about a truncated or corrupt source."""

from fractions import Fraction

import av

from adatok_cli.core.errors import VideoError

_MOST_SPANS_NAMED = 5


class LeadIn:
    """The packets at the start of a recording that refer to frames from before it. Their errors are no damage."""

    def __init__(self, *, is_a_loss: bool = True) -> None:
        self._is_a_loss = is_a_loss  # not after a seek
        self._stamps: list[int] | None = []  # of the packets so far; None once a picture has come out
        self._key: av.Packet | None = None

    def includes(self, packet: av.Packet | None) -> bool:
        if packet is None:
            return False
        if self._stamps is not None and packet.pts is not None and not packet.is_discard:
            self._stamps.append(packet.pts)
        if self._key is None and packet.is_keyframe:
            self._key = packet
        if self._key is None:
            return self._stamps is not None
        # Frames that follow the first key frame in the file may still show before it.
        key_pts, pts = self._key.pts, packet.pts
        return self._stamps is not None and pts is not None and key_pts is not None and pts < key_pts

    def end(self, picture: av.VideoFrame) -> int:
        """At the first picture, how many frames were lost before it."""
        stamps, self._stamps = self._stamps, None
        if not (stamps and self._is_a_loss) or picture.pts is None:
            return 0
        return sum(stamp < picture.pts for stamp in stamps)


class Damage:
    """Fails at the first fault and says how far reading got or, when salvaging, collects the damaged spans."""

    def __init__(self, salvage: bool, origin_seconds: Fraction) -> None:
        self._salvage = salvage
        self._origin_seconds = origin_seconds
        self._seconds = 0.0  # the end of the last frame
        self._frames = 0
        self._spans: list[tuple[float, float]] = []
        self._damaged_since: float | None = None

    @property
    def was_found(self) -> bool:
        return bool(self._spans) or self._damaged_since is not None

    def report(self, cause: str) -> None:
        if not self._salvage:
            raise VideoError(
                f"is truncated or corrupt after {self._frames} frames ({self._seconds:.2f} s): {cause}; "
                "pass --salvage to keep what can be read"
            )
        if self._damaged_since is None:
            self._damaged_since = self._seconds

    def count(self, start_seconds: Fraction, end_seconds: Fraction, *, heals: bool) -> None:
        """Note one more frame. A clean key frame heals: what follows it does not depend on the damage."""
        start = float(start_seconds - self._origin_seconds)
        if heals and self._damaged_since is not None and start > self._damaged_since:
            self._spans.append((self._damaged_since, start))
            self._damaged_since = None
        self._frames += 1
        self._seconds = float(end_seconds - self._origin_seconds)

    def notices(self, claimed_seconds: float | None) -> list[str]:
        spans = [f"from {start:.2f} s to {end:.2f} s" for start, end in self._spans[:_MOST_SPANS_NAMED]]
        if len(self._spans) > _MOST_SPANS_NAMED:
            spans.append(f"in {len(self._spans) - _MOST_SPANS_NAMED} more spans up to {self._spans[-1][1]:.2f} s")
        if self._damaged_since is not None:
            claim = f" ({claimed_seconds:.2f} s by its header)" if claimed_seconds else ""
            spans.append(f"from {self._damaged_since:.2f} s to the end{claim}")
        return [f"the source is damaged or lost {', '.join(spans)}; kept what could be read"] if spans else []
