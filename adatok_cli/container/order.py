"""Checks that segments follow on from each other. Each has a checksum, but that says nothing of its place."""

from adatok_cli.container.index import Entry
from adatok_cli.container.segment import Segment, TimedSpan
from adatok_cli.core.coding import BackboneSpec
from adatok_cli.core.errors import DamagedFileError


class Order:
    def __init__(self, spec: BackboneSpec, entry: Entry | None) -> None:
        self._spec = spec
        self.next_number = entry.number if entry else 0
        self.next_frame = entry.first_frame if entry else 0
        self.last_span: TimedSpan | None = None
        self._run_start: TimedSpan | None = None  # None until a restart
        self._after_loss = False

    def check_number(self, segment: Segment) -> None:
        if segment.number < self.next_number:
            raise DamagedFileError(f"segment {segment.number} is repeated or out of order")
        if segment.number > self.next_number:
            raise DamagedFileError(f"segment {self.next_number} is missing or out of order")

    def accept(self, segment: Segment) -> bool:
        """Step past a segment. False if its span depends on one that was lost."""
        self.next_number = segment.number + 1
        span = segment.span
        if not span or (self._after_loss and not span.coded.restart and span.first_frame != self.next_frame):
            return False
        start = span if span.coded.restart else self._run_start
        if not start or not self._follows(span) or not self._fits_run(span, start):
            raise DamagedFileError(f"segment {segment.number} does not follow on from the frames before it")
        self.next_frame, self.last_span, self._run_start, self._after_loss = span.end_frame, span, start, False
        return True

    def lose(self) -> None:
        """Allow a gap, after which frames resume at a restart."""
        self._after_loss = True

    def _follows(self, span: TimedSpan) -> bool:
        last = self.last_span
        if last and span.pts[0] <= last.pts[-1]:
            return False
        if self._after_loss:
            return span.first_frame >= self.next_frame
        return span.first_frame == self.next_frame and (not last or span.first_step == last.first_step + last.steps)

    def _fits_run(self, span: TimedSpan, start: TimedSpan) -> bool:
        """Only a run's last step may cover fewer frames than the stride."""
        steps_before = span.first_step - start.first_step
        return (
            span.first_frame - start.first_frame == self._spec.frames_for(steps_before)
            and self._spec.steps_for(span.end_frame - start.first_frame) == steps_before + span.steps
        )
