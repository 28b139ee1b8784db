"""Frames to coded spans and back: puts together the reference, the storage and the streams that the settings name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.core.coding import BackboneSpec, CodedSpan, Coding, HeldStep, Preset
from adatok_cli.core.errors import UsageError
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.threads import Workers
from adatok_cli.lite.format.flags import flags_of
from adatok_cli.lite.format.masks import CodedMasks
from adatok_cli.lite.format.priors import Priors, newest_priors
from adatok_cli.lite.format.reference import Motion
from adatok_cli.lite.format.step_streams import StepStreams
from adatok_cli.lite.format.storage import BlockStorage
from adatok_cli.lite.picture import Picture, layout_for
from adatok_cli.lite.search.effort import Effort
from adatok_cli.lite.search.presets import PRESETS
from adatok_cli.tokens.ancestry import Wanted, always
from adatok_cli.tokens.last_kept import LastKept
from adatok_cli.tokens.latents import Float16Storage, QuantisedStorage
from adatok_cli.tokens.loop import Loop, ahead
from adatok_cli.tokens.masks import PackedMasks
from adatok_cli.tokens.protocol import Coded, Overdue, Plan, never
from adatok_cli.tokens.span_streams import SpanStreams


def choose_coding(
    backbone: Backbone, tau: float | None, reference: str | None, exact: bool, preset: Preset = "medium"
) -> Coding:
    """Fill in the backbone's defaults, and refuse what it cannot do."""
    if reference not in (None, "motion", "last-kept"):
        raise UsageError(f"there is no reference named {reference!r}; use motion or last-kept")
    tau = backbone.spec.default_tau if tau is None else float(tau)
    if exact or not isinstance(backbone, Invertible):
        return Coding(tau, "motion" if reference == "motion" else "last-kept", "float16" if exact else "latents")
    if reference == "last-kept":
        return Coding(tau, "last-kept", "blocks", PRESETS[preset].tools.without_motion())
    return Coding(tau, "motion", "blocks", PRESETS[preset].tools)


def priors_hash(coding: Coding) -> str:
    """Names the entropy priors that a new file depends on; empty where it uses none."""
    return newest_priors().digest if coding.storage == "blocks" else ""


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
    effort: Effort | None = None,
    priors: Priors | None = None,
) -> Iterator[CodedSpan]:
    """Code frames that follow a restart. With the motion reference, a scene cut may restart it again.

    `effort` stands in for the preset's, and `priors` for the newest.
    """
    if coding.storage != "blocks":
        yield from encode_latents(backbone.encode(frames, shape), backbone.spec, coding, is_overdue)
        return
    assert isinstance(backbone, Invertible)
    with _workers(coding, threads) as workers:
        parts = Parts(backbone.spec, coding, backbone.spec.grid(shape), workers, priors)
        make_loop = partial(
            parts.block_encoder, effort or PRESETS[preset].effort, backbone.channel_scales, restart_at_cuts
        )
        yield from _encode(make_loop, block_contents(frames, shape.bit_depth, coding), is_overdue)


def encode_latents(
    steps: Iterable[np.ndarray], spec: BackboneSpec, coding: Coding, is_overdue: Overdue = never
) -> Iterator[CodedSpan]:
    """Code one run of latents [rows, columns, channels] that are already computed."""
    remaining = iter(steps)
    if (first := next(remaining, None)) is not None:
        yield from _encode(Parts(spec, coding, first.shape[:2], Workers(1)).loop, chain([first], remaining), is_overdue)


def decode_run(
    spans: Iterable[CodedSpan],
    shape: FrameShape,
    spec: BackboneSpec,
    coding: Coding,
    *,
    threads: int,
    priors: Priors | None = None,
    is_wanted: Wanted = always,
) -> Iterator[HeldStep]:
    """Decode the spans from one restart up to the next, as `Loop.decode` does. It needs no weights."""
    with _workers(coding, threads) as workers:
        yield from Parts(spec, coding, spec.grid(shape), workers, priors).loop().decode(spans, is_wanted)


def read_masks(
    spans: Iterable[CodedSpan], shape: FrameShape, spec: BackboneSpec, coding: Coding, priors: Priors | None = None
) -> Iterator[np.ndarray]:
    """One run's masks [rows, columns] in display order, without decoding any token."""
    return Parts(spec, coding, spec.grid(shape), Workers(1), priors).loop().read_masks(spans)


def block_contents(frames: Iterable[Planes], bit_depth: int, coding: Coding) -> Iterator[Any]:
    """The frames as the reference takes them. One that repeats the frame before it gives the same object."""
    from adatok_cli.lite.search.groups import Source

    make = Source.of if coding.reference == "motion" else Picture.from_planes
    previous: Planes | None = None
    for planes in frames:
        if not (previous and all(map(np.array_equal, planes[::-1], previous[::-1]))):
            y, u, v = (plane.copy() for plane in planes)  # for callers that fill one buffer with frame after frame
            content = make(previous := (y, u, v), bit_depth)
        yield content


def _workers(coding: Coding, threads: int) -> Workers:
    # With last-kept every step waits for the one before, so threads would gain nothing.
    return Workers(threads if coding.reference == "motion" else 1)


def _encode(make_loop: Callable[[], Loop], contents: Iterable[Any], is_overdue: Overdue) -> Iterator[CodedSpan]:
    planner = make_loop()
    started = _start(make_loop, planner.reference.plan(contents, is_overdue))
    for loop, futures in ahead(started, int(planner.workers.threaded), is_overdue):
        yield loop.streams.pack([future.result() for future in futures])


def _start(
    make_loop: Callable[[], Loop], spans: Iterable[Sequence[Plan]]
) -> Iterator[tuple[Loop, list[Future[Coded]]]]:
    for plans in spans:
        if plans[0].slot.index == 0:
            loop = make_loop()
        yield loop, loop.start_encoding(plans)


@dataclass(frozen=True)
class Parts:
    """Makes the loops of one run, and of any that scene cuts start within it."""

    spec: BackboneSpec
    coding: Coding
    grid: tuple[int, int]
    workers: Workers
    priors: Priors | None = None  # None for the newest

    def loop(self) -> Loop:
        """One that decodes, and that encodes too unless it stores blocks."""
        if self.coding.storage != "blocks":
            storage = (Float16Storage if self.coding.exact else QuantisedStorage)(self.spec, self.coding.tau)
            reference = self._last_kept()
            return Loop(reference, storage, SpanStreams(reference, storage, PackedMasks(self.grid)), self.workers)
        layout, priors = layout_for(*self.grid), self.priors or newest_priors()
        return self._of_blocks(
            Motion(layout, self.coding.tools, priors), BlockStorage(layout, self.spec, self.coding, priors)
        )

    def block_encoder(self, effort: Effort, channel_scales: np.ndarray, restart_at_cuts: bool) -> Loop:
        # A decoder should not wait for the search's kernels to be imported.
        from adatok_cli.lite.search.reference import MotionSearch
        from adatok_cli.lite.search.storage import BlockSearch

        layout, priors, step = (
            layout_for(*self.grid),
            self.priors or newest_priors(),
            self.coding.tau * self.spec.step_per_tau,
        )
        return self._of_blocks(
            MotionSearch(layout, self.coding.tools, priors, effort, step, self.workers, restart_at_cuts),
            BlockSearch(layout, self.spec, self.coding, priors, effort, channel_scales),
        )

    def _last_kept(self) -> LastKept:
        return LastKept(self.grid[0] * self.grid[1] * self.spec.channels)

    def _of_blocks(self, motion: Any, storage: Any) -> Loop:
        tools, priors = self.coding.tools, self.priors or newest_priors()
        reference = motion if self.coding.reference == "motion" else self._last_kept()
        if tools.separate_steps:
            return Loop(reference, storage, StepStreams(storage.layout, tools, priors), self.workers)
        masks = CodedMasks(self.grid, priors.model("masks"), flags_of(tools))
        return Loop(reference, storage, SpanStreams(reference, storage, masks), self.workers)
