"""What the coding loop asks of a reference and of a way to store tokens.

A step's content is either latents [rows, columns, channels] or a Picture. The loop does not care which.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from adatok_cli.core.coding import CodedSpan, HeldStep


@dataclass(frozen=True)
class Slot:
    """A step's place in the coding order."""

    index: int  # in display order, from the last restart
    references: tuple[int, ...]  # indices of the steps it is predicted from; none at a restart
    level: int  # 0 at a restart, then larger the fewer steps depend on it; below LEVELS


LEVELS = 6
# Asked after each frame that is taken. While it is true, all that was taken is coded before another frame is: a live
# recording must not wait in memory.
Overdue = Callable[[], bool]


def never() -> bool:
    return False


@dataclass(frozen=True)
class Plan:
    """What the encoder knows of a step before coding it."""

    slot: Slot
    content: Any
    scales: np.ndarray | None = None  # [rows, columns] float32 factors on tau and the quantiser's step; None for 1
    repeats: bool = False  # the source is the very one that its first reference was coded from
    hints: Any = None  # the reference's own
    original: Any = None  # the content before it was denoised, if it was


@dataclass(frozen=True)
class Coded:
    slot: Slot
    motion: Any
    kept: Any  # the kept tokens in the form that their storage entropy-codes; it has a `mask`
    held: Any  # the content as the decoder will hold it
    stream: Any = None  # the streams' own
    replaced: Any = None  # in a decoder, what `Storage.replaced` gave


class Reference(Protocol):
    """Predicts each step from steps coded before it. `pack` and `unpack` see a run's spans in order."""

    def plan(self, contents: Iterable[Any], is_overdue: Overdue = never) -> Iterator[list[Plan]]:
        """Cut a run into spans, each in coding order. A span whose first slot has index 0 is a restart."""

    def order(self, first: int, count: int, anchors: Sequence[int]) -> list[Slot]:
        """The coding order of `count` steps from `first`; `anchors` come from `anchors_after`."""

    def prepare(self, plan: Plan, references: Sequence[Coded]) -> Plan:
        """Finish a plan. This is the part of planning that can run on any thread."""

    def search(self, plan: Plan, references: Sequence[Coded]) -> Any:
        """Choose the step's motion."""

    def predict(self, motion: Any, references: Sequence[Coded]) -> Any:
        """Give a new copy of the content that the references predict."""

    def pack(self, steps: Sequence[Coded]) -> bytes: ...

    def unpack(self, data: bytes, slots: Sequence[Slot]) -> list[Any]: ...


class Storage(Protocol):
    """Applies the tau rule and stores what it keeps. `predicted` is None at a restart, and may be overwritten."""

    def keep(self, plan: Plan, predicted: Any, references: Sequence[Coded]) -> tuple[Any, Any]:
        """Give the kept tokens, and what `restore` will make of them."""

    def replaced(self, kept: Any, predicted: Any) -> Any:
        """What LIT is to know of the prediction at the kept tokens, if anything."""

    def restore(self, kept: Any, predicted: Any, references: Sequence[Coded]) -> Any: ...

    def pack(self, steps: Sequence[Coded]) -> bytes: ...

    def unpack(self, data: bytes, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> list[Any]: ...

    def show(self, step: Coded) -> HeldStep: ...


class Streams(Protocol):
    """Lays coded steps out as a span's bytes. `write` and `read` run on any thread, after a step's references."""

    def write(self, step: Coded, references: Sequence[Coded]) -> Coded: ...

    def pack(self, steps: Sequence[Coded]) -> CodedSpan:
        """The steps come in coding order, without what they hold."""

    def open(self, span: CodedSpan, first: int, anchors: Sequence[int]) -> list[tuple[Slot, Any]]:
        """Each step in coding order, with what `read` needs of it."""

    def read(self, slot: Slot, stored: Any, references: Sequence[Coded]) -> Coded:
        """All of a step but what it holds."""

    def masks(self, span: CodedSpan, first: int, anchors: Sequence[int]) -> list[tuple[Slot, np.ndarray]]:
        """In place of `open` and `read`, for the masks alone."""


def anchors_after(slots: Sequence[Slot], anchors: Sequence[int]) -> list[int]:
    """The steps that the span after `slots` may refer to: the last steps of this span and of the one before it."""
    return [max(slot.index for slot in slots), *anchors[:1]]
