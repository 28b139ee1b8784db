"""Frames to coded spans and back: puts together the reference and the storage that the settings name."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain

import numpy as np

from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.core.coding import BackboneSpec, CodedSpan, Coding, HeldStep, Preset, Tools
from adatok_cli.core.errors import UsageError
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.threads import Workers
from adatok_cli.lite.format import priors
from adatok_cli.lite.format.masks import CodedMasks
from adatok_cli.lite.picture import Picture, layout_for
from adatok_cli.tokens.last_kept import LastKept
from adatok_cli.tokens.latents import Float16Storage, QuantisedStorage
from adatok_cli.tokens.loop import Loop, one_ahead
from adatok_cli.tokens.masks import PackedMasks
from adatok_cli.tokens.protocol import Coded, Overdue, Plan, Reference, never


def choose_coding(
    backbone: Backbone, tau: float | None, reference: str | None, exact: bool, preset: Preset = "medium"
) -> Coding:
    """Fill in the backbone's defaults, and refuse what it cannot do."""
    if reference not in (None, "motion", "last-kept"):
        raise UsageError(f"there is no reference named {reference!r}; use motion or last-kept")
    tau = backbone.spec.default_tau if tau is None else float(tau)
    if exact or not isinstance(backbone, Invertible):
        return Coding(tau, "motion" if reference == "motion" else "last-kept", "float16" if exact else "latents")
    return Coding(tau, "last-kept" if reference == "last-kept" else "motion", "blocks", Tools(guards=True))


def priors_hash(coding: Coding) -> str:
    """Names the entropy priors that a file depends on; empty where it uses none."""
    return priors.digest() if coding.storage == "blocks" else ""


def encode_run(
    frames: Iterable[Planes],
    shape: FrameShape,
    backbone: Backbone,
    coding: Coding,
    *,
    threads: int,
    restart_at_cuts: bool,
    preset: Preset = "medium",
    is_overdue: Overdue = never,
) -> Iterator[CodedSpan]:
    """Code frames that follow a restart. With the motion reference, a scene cut may restart it again."""
    if coding.storage != "blocks":
        yield from encode_latents(backbone.encode(frames, shape), backbone.spec, coding, is_overdue)
        return
    assert isinstance(backbone, Invertible)
    with _workers(coding, threads) as workers:
        parts = Parts(backbone.spec, coding, backbone.spec.grid(shape), workers, backbone.channel_scales)
        spans = parts.reference(restart_at_cuts).plan(_pictures(frames, shape.bit_depth), is_overdue)
        yield from parts.encode(spans, is_overdue)


def encode_latents(
    steps: Iterable[np.ndarray], spec: BackboneSpec, coding: Coding, is_overdue: Overdue = never
) -> Iterator[CodedSpan]:
    """Code one run of latents [rows, columns, channels] that are already computed."""
    remaining = iter(steps)
    if (first := next(remaining, None)) is not None:
        parts = Parts(spec, coding, first.shape[:2], Workers(1))
        yield from parts.encode(parts.reference().plan(chain([first], remaining), is_overdue))


def decode_run(
    spans: Iterable[CodedSpan], shape: FrameShape, spec: BackboneSpec, coding: Coding, *, threads: int
) -> Iterator[HeldStep]:
    """Decode the spans from one restart up to the next, in display order. It needs no weights."""
    with _workers(coding, threads) as workers:
        yield from Parts(spec, coding, spec.grid(shape), workers).loop().decode(spans)


def read_masks(
    spans: Iterable[CodedSpan], shape: FrameShape, spec: BackboneSpec, coding: Coding
) -> Iterator[np.ndarray]:
    """One run's masks [rows, columns] in display order, without decoding any token."""
    return Parts(spec, coding, spec.grid(shape), Workers(1)).loop().read_masks(spans)


def _pictures(frames: Iterable[Planes], bit_depth: int) -> Iterator[Picture]:
    """A frame that repeats the one before it gives the same Picture object."""
    previous: Sequence[np.ndarray] = ()
    for planes in frames:
        if not (previous and all(map(np.array_equal, planes[::-1], previous[::-1]))):
            # The copy is for callers that fill one buffer with frame after frame.
            picture, previous = Picture.from_planes(planes, bit_depth), [plane.copy() for plane in planes]
        yield picture


def _workers(coding: Coding, threads: int) -> Workers:
    # With last-kept every step waits for the one before, so threads would gain nothing.
    return Workers(threads if coding.reference == "motion" else 1)


class Parts:
    """Makes the loops of one run, and of any that scene cuts start within it."""

    def __init__(
        self,
        spec: BackboneSpec,
        coding: Coding,
        grid: tuple[int, int],
        workers: Workers,
        channel_scales: np.ndarray | None = None,
    ) -> None:
        self._spec, self._coding, self._grid = spec, coding, grid
        self._workers, self._channel_scales = workers, channel_scales

    def reference(self, restart_at_cuts: bool = False) -> Reference:
        if self._coding.reference == "last-kept":
            return LastKept(self._grid[0] * self._grid[1] * self._spec.channels)
        from adatok_cli.lite.reference import Motion

        return Motion(
            layout_for(*self._grid), self._coding.tau * self._spec.step_per_tau, self._workers, restart_at_cuts
        )

    def loop(self) -> Loop:
        spec, coding, grid = self._spec, self._coding, self._grid
        if coding.storage == "blocks":
            from adatok_cli.lite.storage import BlockStorage

            storage = BlockStorage(layout_for(*grid), coding, spec.step_per_tau, self._channel_scales)
            return Loop(self.reference(), storage, CodedMasks(grid), self._workers)
        latent_storage = Float16Storage if coding.exact else QuantisedStorage
        return Loop(self.reference(), latent_storage(spec, coding.tau), PackedMasks(grid), self._workers)

    def encode(self, spans: Iterable[Sequence[Plan]], is_overdue: Overdue = never) -> Iterator[CodedSpan]:
        started = self.start(spans)
        for loop, futures in one_ahead(started, is_overdue) if self._workers.threaded else started:
            yield loop.pack([future.result() for future in futures])

    def start(self, spans: Iterable[Sequence[Plan]]) -> Iterator[tuple[Loop, list[Future[Coded]]]]:
        for plans in spans:
            if plans[0].slot.index == 0:
                loop = self.loop()
            yield loop, loop.start_encoding(plans)
