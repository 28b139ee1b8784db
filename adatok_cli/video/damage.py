"""What a reader does about a truncated or corrupt source."""

from fractions import Fraction

from adatok_cli.errors import VideoError

_MOST_SPANS_NAMED = 5


class Damage:
    """Fails at the first fault and says how far reading got or, when salvaging, collects the damaged spans."""

    def __init__(self, salvage: bool, origin_seconds: Fraction) -> None:
        self._salvage = salvage
        self._origin_seconds = origin_seconds
        self._seconds = 0.0  # the end of the last frame
        self._frames = 0
        self._spans: list[tuple[float, float]] = []
        self._damaged_since: float | None = None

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
