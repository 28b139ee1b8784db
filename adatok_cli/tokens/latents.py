"""Kept tokens stored as latents, which works for any backbone: in float16, or quantised."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adatok_cli.core.coding import BackboneSpec, HeldStep
from adatok_cli.core.errors import DamagedFileError, WeightsError
from adatok_cli.kernels.compiling import kernel
from adatok_cli.kernels.range_coder import (
    MAX_COUNT,
    Coder,
    Contexts,
    Model,
    code_signed,
    finish_encoding,
)
from adatok_cli.tokens.protocol import Coded, Plan, Slot
from adatok_cli.tokens.rule import MaskCache, reaches_tau

FLOAT16 = np.dtype("<f2")
FINEST_TAU_SHARE = 1 / 256  # of the default tau: the step follows tau down to here, since it cannot be 0
RATE = 96  # quick to adapt, since an unknown backbone has no priors
BINS, CHANNEL_CLASSES, SIZE_CLASSES = 12, 64, 12
_contexts = Contexts()
BY_CHANNEL = _contexts.add(2, CHANNEL_CLASSES, BINS)
BY_NEIGHBOURS = _contexts.add(SIZE_CLASSES, BINS)
BY_TOKEN = _contexts.add(SIZE_CLASSES + 1, BINS)
SIZE_CLASS = (np.searchsorted([1, 2, 3, 4, 6, 8, 12, 16, 24, 36, 56], np.arange(64), side="right") * BINS).astype(
    np.int64
)


class KeptLatents(NamedTuple):
    mask: np.ndarray  # [rows, columns] bool
    values: np.ndarray  # float16 [kept, channels], or int32 levels [rows, columns, channels] that are 0 where dropped


class _LatentStorage:
    def __init__(self, spec: BackboneSpec, tau: float) -> None:
        self._spec, self._tau = spec, tau

    def replaced(self, kept: KeptLatents, predicted: np.ndarray) -> None:
        return None

    def show(self, step: Coded) -> HeldStep:
        return HeldStep(step.kept.mask, np.full(step.kept.mask.shape, self._tau, np.float32), latents=step.held)

    def _checked(self, latents: np.ndarray) -> np.ndarray:
        if not max(latents.max(), -latents.min()) <= np.finfo(FLOAT16).max:
            raise WeightsError(f"the {self._spec.name} backbone gave latents that are not finite; check its weights")
        return latents


class Float16Storage(_LatentStorage):
    """The paper to the letter: the rule sees unrounded latents, and kept tokens are stored as they are."""

    def __init__(self, spec: BackboneSpec, tau: float) -> None:
        super().__init__(spec, tau)
        self._unrounded = MaskCache()

    def keep(
        self, plan: Plan, predicted: np.ndarray | None, references: Sequence[Coded] = ()
    ) -> tuple[KeptLatents, np.ndarray]:
        mask = self._unrounded.select(self._checked(plan.content), self._tau)
        kept = KeptLatents(mask, plan.content[mask].astype(FLOAT16))
        return kept, self.restore(kept, predicted)

    def restore(self, kept: KeptLatents, predicted: np.ndarray | None, references: Sequence[Coded] = ()) -> np.ndarray:
        held = np.zeros((*kept.mask.shape, self._spec.channels), np.float32) if predicted is None else predicted
        held[kept.mask] = kept.values
        return held

    def pack(self, steps: Sequence[Coded]) -> bytes:
        return b"".join(step.kept.values.tobytes() for step in steps)

    def unpack(self, data: bytes, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> list[KeptLatents]:
        ends = np.cumsum([np.count_nonzero(mask) for mask in masks])
        if len(data) != ends[-1] * self._spec.channels * FLOAT16.itemsize:
            raise DamagedFileError("a segment's tokens do not match its masks")
        values = np.frombuffer(data, FLOAT16).reshape(-1, self._spec.channels)
        if not np.isfinite(values).all():
            raise DamagedFileError("a segment holds tokens that are not finite")
        return [KeptLatents(*pair) for pair in zip(masks, np.split(values, ends[:-1]), strict=True)]


class QuantisedStorage(_LatentStorage):
    """Each kept token's difference from its reference, rounded to a step that follows tau."""

    def __init__(self, spec: BackboneSpec, tau: float) -> None:
        super().__init__(spec, tau)
        self._step = np.float32(max(tau, spec.default_tau * FINEST_TAU_SHARE) * spec.step_per_tau)
        self._model = Model(np.zeros(_contexts.count, np.int32), RATE)

    def keep(
        self, plan: Plan, predicted: np.ndarray | None, references: Sequence[Coded] = ()
    ) -> tuple[KeptLatents, np.ndarray]:
        latents = self._checked(plan.content)
        if predicted is None:
            mask, difference = np.ones(latents.shape[:-1], bool), latents
        else:
            mask, difference = reaches_tau(latents, predicted, self._tau), latents - predicted
        levels = np.rint(difference / self._step).clip(-MAX_COUNT, MAX_COUNT).astype(np.int32, order="C")
        levels[~mask] = 0
        kept = KeptLatents(mask, levels)
        return kept, self.restore(kept, predicted)

    def restore(self, kept: KeptLatents, predicted: np.ndarray | None, references: Sequence[Coded] = ()) -> np.ndarray:
        difference = kept.values.astype(np.float32) * self._step
        return difference if predicted is None else predicted + difference

    def pack(self, steps: Sequence[Coded]) -> bytes:
        coder = self._model.encoder(sum(step.kept.values.size for step in steps) * 16)
        for step in steps:
            code_levels(coder, np.ascontiguousarray(step.kept.mask), step.kept.values, step.slot.index == 0)
        return finish_encoding(coder)

    def unpack(self, data: bytes, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> list[KeptLatents]:
        coder = self._model.decoder(data)
        steps = [KeptLatents(mask, np.zeros((*mask.shape, self._spec.channels), np.int32)) for mask in masks]
        for slot, kept in zip(slots, steps, strict=True):
            code_levels(coder, kept.mask, kept.values, slot.index == 0)
        return steps


@kernel
def code_levels(coder: Coder, mask: np.ndarray, levels: np.ndarray, restart: bool) -> None:
    """Code the kept tokens' levels, in the context of the tokens to the left and above and of earlier channels."""
    rows, columns, channels = levels.shape
    for row in range(rows):
        for column in range(columns):
            if not mask[row, column]:
                continue
            recent = 0
            for channel in range(channels):
                around = abs(levels[row - 1, column, channel]) if row else 0
                around += abs(levels[row, column - 1, channel]) if column else 0
                a = BY_CHANNEL + (restart * CHANNEL_CLASSES + channel % CHANNEL_CLASSES) * BINS
                b = BY_NEIGHBOURS + SIZE_CLASS[min(around, 63)]
                c = BY_TOKEN + (BINS + SIZE_CLASS[min(recent, 63)] if channel else 0)
                level = code_signed(coder, a, b, c, BINS, MAX_COUNT, levels[row, column, channel])
                levels[row, column, channel] = level
                recent = recent // 2 + abs(level)
