"""The kept tokens of one clip, as tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, tee
from typing import Self

import numpy as np
import torch
from torch import Tensor

from adatok_cli.api.files import Source, naming, open_file, open_stream, past_the_end
from adatok_cli.backbones import without_weights
from adatok_cli.backbones.protocol import latents_of
from adatok_cli.codec.runs import held_steps, range_end, spans_from
from adatok_cli.codec.stream import decode_run
from adatok_cli.container.header import Header
from adatok_cli.container.index import Entry
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.segment import TimedSpan
from adatok_cli.core.coding import BackboneSpec, CodedSpan, HeldStep
from adatok_cli.core.errors import UsageError
from adatok_cli.core.torch_guards import working_on
from adatok_cli.lite.format.priors import priors_named
from adatok_cli.tokens.ancestry import always


@dataclass(frozen=True, eq=False)
class Context:
    """What places a clip's tokens in their file, and what inpainting needs besides them. It stays on the CPU."""

    header: Header
    frame_bounds: np.ndarray  # [T + 1]
    restarts: tuple[int, ...]  # the steps that depend on no earlier one in the clip, so always step 0
    # [M, C]: the references of dropped tokens that are no copy of a kept token in the clip, in the order of the mask.
    references: np.ndarray
    # Of blocks, whose motion and sizes LIT reads too: each run's spans, and which of its steps the clip has.
    blocks: tuple[tuple[tuple[CodedSpan, ...], range], ...]


@dataclass(frozen=True, eq=False)
class Tokens:
    """T steps of H by W tokens with C channels, of which N were kept."""

    tokens: Tensor  # [N, C] float32: absolute, dequantised latents, on the backbone's raw scale
    positions: Tensor  # [N, 3] int64: (t, y, x) in `mask`, in rising order
    mask: Tensor  # [T, H, W] bool, true where kept
    context: Context = field(repr=False)

    @property
    def backbone(self) -> BackboneSpec:
        return self.context.header.backbone

    @property
    def tau(self) -> float:
        return self.context.header.coding.tau

    @property
    def frame_bounds(self) -> list[int]:
        """Step t covers the file's frames from `frame_bounds[t]` up to, and without, `frame_bounds[t + 1]`."""
        return self.context.frame_bounds.tolist()

    def to(self, device: str | torch.device, non_blocking: bool = False) -> Self:
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, tokens=move(self.tokens), positions=move(self.positions), mask=move(self.mask))


def read_tokens(source: Source, start: int = 0, frames: int | None = None) -> Tokens:
    """Read the steps that cover a range of frames, or as much of it as the file has, from a path, bytes or a stream.

    It runs in the calling thread and loads no weights. It reads from the last restart before `start`, or from the
    beginning of a stream that cannot seek, and no further than the range.
    """
    with naming(source), open_stream(source) as reader:
        return _read(reader, start, frames)


def read_random_window(source: Source, frames: int, seed: int | Sequence[int] | None = None) -> Tokens:
    """`read_tokens` from a step drawn evenly from those that have `frames` frames ahead; a shorter clip comes whole.

    With no seed it draws from torch's generator, which a DataLoader seeds for each worker and epoch.
    """
    range_end(0, frames)
    random = window_generator(seed)
    with naming(source), open_file(source) as reader:
        assert reader.index
        restarts = reader.index.entries[:, Entry._fields.index("first_frame")].tolist()
        # A start inside a step would cover one step more than the others do.
        runs, stride = pairwise([*restarts, reader.index.frames]), reader.header.backbone.frame_stride
        starts = np.concatenate([restarts, *(np.arange(first + 1, end, stride) for first, end in runs)])
        return _read(reader, int(random.choice(starts[starts <= max(reader.index.frames - frames, 0)])), frames)


def window_generator(seed: int | Sequence[int] | None) -> np.random.Generator:
    try:
        return np.random.default_rng(int(torch.randint(1 << 62, (), device="cpu")) if seed is None else seed)
    except (TypeError, ValueError) as error:
        raise UsageError(f"a seed or an epoch is a whole number from 0 up, not {seed!r}") from error


def _read(reader: ContainerReader, start: int, frames: int | None) -> Tokens:
    masks, kept, references, first_frames, restarts = [], [], [], [], []
    header, backbone = reader.header, without_weights(reader.header.backbone, reader.header.coding)
    run_spans: dict[int, list[CodedSpan]] = {}  # both by the run's first step
    run_steps: dict[int, range] = {}

    def noted_spans() -> Iterator[TimedSpan]:
        for span in spans_from(reader, start):
            if span.coded.restart:
                run_spans[span.first_step] = []
            if run_spans and header.coding.storage == "blocks":
                next(reversed(run_spans.values())).append(span.coded)
            yield span

    for index, placed in enumerate(held_steps(reader, start, frames, spans=noted_spans())):
        step, latents = placed.value, latents_of(placed.value, backbone)
        masks.append(step.mask)
        kept.append(_select(latents, step.mask))
        first_frames.append(placed.first_frame)
        if placed.restarts or not index:
            restarts.append(index)
        if not _copies_kept_tokens(header, index):
            references.append(_select(latents, ~step.mask))
        if step.picture is not None:
            earlier = run_steps.get(placed.step - step.index)
            run_steps[placed.step - step.index] = range(earlier.start if earlier else step.index, step.index + 1)
    if not masks:
        raise past_the_end(reader, start)
    frame_bounds = np.array([*first_frames, placed.first_frame + placed.frames])
    blocks = tuple((tuple(run_spans[first]), steps) for first, steps in run_steps.items())
    context = Context(header, frame_bounds, tuple(restarts), np.concatenate(references), blocks)
    mask = torch.from_numpy(np.stack(masks))
    return Tokens(torch.from_numpy(np.concatenate(kept)), mask.nonzero().contiguous(), mask, context)


def held_runs(clip: Tokens) -> Iterator[Iterator[HeldStep]]:
    """What the decoder holds for each run in a clip: its tokens as they now are, and references in between."""
    context, header = clip.context, clip.context.header
    with working_on(clip.tokens.device):
        masks, tokens = clip.mask.cpu().numpy(), clip.tokens.detach().float().cpu().numpy()
    counts = masks.sum((1, 2))
    unexplained = [0 if _copies_kept_tokens(header, index) else (~mask).sum() for index, mask in enumerate(masks)]
    if tokens.shape != (counts.sum(), header.backbone.channels) or sum(unexplained) != len(context.references):
        raise UsageError("the tokens do not match their mask; their values may be changed, but not their places")
    kept, references = np.split(tokens, np.cumsum(counts)), np.split(context.references, np.cumsum(unexplained))

    def run(first: int, end: int) -> Iterator[HeldStep]:
        latents = np.zeros((*masks.shape[1:], header.backbone.channels), np.float32)
        for index in range(first, end):
            mask, latents = masks[index], latents.copy()
            latents[mask] = kept[index]
            if unexplained[index]:
                latents[~mask] = references[index]
            yield HeldStep(mask, np.full(mask.shape, clip.tau, np.float32), latents=latents, index=index - first)

    return (run(first, end) for first, end in pairwise((*context.restarts, len(masks))))


def block_changes(clip: Tokens, refill: Callable[[Iterator[HeldStep]], Iterator[HeldStep]]) -> Iterator[np.ndarray]:
    """What `refill` adds to each step's latents, where a clip is stored as blocks. It reads the file's own tokens."""
    header = clip.context.header
    spec, coding, priors = header.backbone, header.coding, priors_named(header.priors_hash)
    backbone = without_weights(spec, coding)
    for spans, steps in clip.context.blocks:
        is_wanted = steps.__contains__ if coding.reference == "motion" else always
        decoded = decode_run(spans, header.info.shape, spec, coding, threads=1, priors=priors, is_wanted=is_wanted)
        before, given = tee(decoded)
        for held, step in zip(before, refill(given), strict=True):
            if step.index in steps:
                yield latents_of(step, backbone) - latents_of(held, backbone)


def _copies_kept_tokens(header: Header, index: int) -> bool:
    """Whether a step's dropped tokens are those of the clip's step before. Blocks may have been moved or filtered."""
    return index > 0 and header.coding.storage != "blocks"


def _select(latents: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`latents[mask]`, several times quicker for few channels."""
    return latents.reshape(mask.size, -1).compress(mask.ravel(), 0)
