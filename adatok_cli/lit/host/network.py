"""A LIT file's mending weights in the form that the kernels take, and the kernels in order."""

from functools import lru_cache
from pathlib import Path
from threading import local

import numpy as np

from adatok_cli.core.threads import Workers
from adatok_cli.kernels.compiling import Kernel
from adatok_cli.kernels.matrices import ROWS, Matrices, aligned, packed, product
from adatok_cli.lit import files
from adatok_cli.lit.config import (
    ABSENT,
    BANK_PACE,
    CELL_VALUES,
    CELLS,
    DIRECT_GAIN,
    FREQUENCIES,
    INPUT_GAIN,
    MOST_EARLIER,
    PLANE_SIDES,
    RADIUS_TOKENS,
    SIZES,
)
from adatok_cli.lit.host import head
from adatok_cli.lit.host.attention import Block, transform
from adatok_cli.lit.host.cells import OTHER_VALUES, WINDOW_VALUES
from adatok_cli.lit.host.convolution import convolution
from adatok_cli.lit.plan import FACTS, Plan
from adatok_cli.lite.picture import Picture

_SIGNALS = FREQUENCIES + OTHER_VALUES  # before they are padded
# Each group waits for its first few steps, which keep the most tokens, so idle threads take parts of those.
_PART_TOKENS = 32 * ROWS


class Room(local):
    """Each thread's large arrays. Fresh memory for every step would cost a tenth of the time in page faults."""

    def take(self, name: str, count: int, dtype: type = np.float32) -> np.ndarray:
        if len(vars(self).get(name, ())) < count:
            setattr(self, name, aligned(count, dtype))
        return getattr(self, name)[:count]


class HostNetwork:
    def __init__(self, path: Path) -> None:
        self.config, self._path, self._tensors = files.read_config(path), path, files.read_tensors(path)
        size = SIZES[self.config.size]
        (self.token_width, blocks, inner_width), (self._width, layers) = size.pixel_transformer, size.mend
        self._entrance, self._exit = self._read_entrance(), self._read_exit()
        self._before = [self._read_layer(f"mend.before.{index}") for index in range(layers // 3)]
        self._after = [self._read_layer(f"mend.after.{index}") for index in range(layers - layers // 3)]
        self._to_token = packed(*self._linear("mend.to_token", self.token_width, 4 * self._width))
        self._from_token = packed(*self._linear("mend.from_token", 4 * self._width, self.token_width))
        self._blocks = [
            self._read_block(kind, index, inner_width)
            for index in range(blocks // 2)
            for kind in ("spatial", "temporal")
        ]
        self._gains, self._shifts = self._linear("transformer.norm", self.token_width)
        self._tensors.clear()

    def mend(
        self,
        plan: Plan,
        held: Picture,
        correction: Picture,
        contrast: Picture,
        forebears: np.ndarray,
        room: Room,
        workers: Workers,
    ) -> np.ndarray:
        """Add to the correction at the plan's tokens, and give their states. `forebears` are [2, N, token_width]."""
        layout, width, real = held.layout, self._width, len(plan.tokens)
        entries = np.minimum(np.arange(-(-real // ROWS) * ROWS), real - 1)
        index, count = plan.tokens[entries], len(entries) * CELLS
        positions = np.stack(np.divmod(index, layout.columns), 1)
        around, nearby = (_neighbours(positions, real, radius) for radius in (1, RADIUS_TOKENS))
        cells, spare = (room.take(name, count * max(width, FREQUENCIES)) for name in ("cells", "spare"))
        signals = room.take("signals", count * head.SIGNALS, np.int16)
        pictures, listed = (
            (held.samples, correction.samples, contrast.samples),
            (plan.facts, plan.residuals, plan.units),
        )
        parts = [(start, min(start + _PART_TOKENS, len(index))) for start in range(0, len(index), _PART_TOKENS)]

        def run(kernel: Kernel, *arguments: object) -> None:
            workers.share(lambda part: kernel(*arguments, *part), parts)

        run(head.enter, self._entrance, pictures, layout, index, listed, signals, cells)
        for layer in self._before:
            run(head.run_layer, layer, cells, around, spare)
            cells, spare = spare, cells
        head.pool_quarters(cells, quarters := spare[: count // 4 * width].reshape(-1, width))
        tokens = product(quarters.reshape(-1, 4 * width), self._to_token)
        states = transform(self._blocks, tokens, positions, nearby, forebears.take(entries, 1))
        states = states * self._gains + self._shifts
        head.add_to_quarters(product(states, self._from_token).reshape(-1, width), cells)
        for layer in self._after:
            run(head.run_layer, layer, cells, around, spare)
            cells, spare = spare, cells
        run(
            head.open_gates,
            self._exit,
            cells,
            signals,
            spare,
            direct := room.take("direct", count * head.CHANGE_VALUES),
        )
        listed = plan.tokens, plan.units, plan.limits
        run(head.leave, self._exit.synthesis, spare, direct, around, listed, layout, correction.samples)
        return states[:real]

    def _read_entrance(self) -> head.Entrance:
        analysis = self._filters("analysis", FREQUENCIES, WINDOW_VALUES)
        planes = np.split(analysis, np.cumsum([4 * side * side for side in PLANE_SIDES[:-1]]), 1)
        flat_blind = np.hstack([plane - plane.mean(1, keepdims=True) for plane in planes])
        gather, biases = self._linear("mend.gather", self._width, 2 * _SIGNALS + FACTS)
        soft, sizes, facts = np.split(gather, [_SIGNALS, 2 * _SIGNALS], 1)
        return head.Entrance(
            packed(flat_blind * INPUT_GAIN),
            packed(self._filters("other_analysis", OTHER_VALUES, OTHER_VALUES) * INPUT_GAIN),
            packed(np.vstack([_padded(soft.T), _padded(sizes.T), facts.T]).T, biases),
            self._tensor("mend.place", CELLS, self._width),
        )

    def _read_exit(self) -> head.Exit:
        gate = self._linear("mend.gate", _SIGNALS + CELL_VALUES, self._width)
        return head.Exit(
            packed(*(np.concatenate([_padded(each[:_SIGNALS]), each[_SIGNALS:] * DIRECT_GAIN]) for each in gate)),
            _padded(self._tensor("mend.own_gate", _SIGNALS)),
            packed(self._filters("other_synthesis", CELL_VALUES, OTHER_VALUES)),
            convolution(self._filters("synthesis", CELL_VALUES, FREQUENCIES, 3, 3)),
        )

    def _read_layer(self, name: str) -> head.Layer:
        wide = self._linear(f"{name}.wide", self._width, self._width, 3, 3)
        return head.Layer(convolution(*wide), packed(*self._linear(f"{name}.mix", self._width, self._width)))

    def _read_block(self, kind: str, index: int, inner_width: int) -> Block:
        name, width = f"transformer.{kind}.{index}", self.token_width

        def after_norm(norm: str, linear: str, outputs: int) -> Matrices:
            gains, shifts = self._linear(f"{name}.{norm}", width)
            weights, biases = self._linear(f"{name}.{linear}", outputs, width)
            return packed(weights * gains, biases + (weights * shifts).sum(1))

        return Block(
            after_norm("norm", "query", width),
            after_norm("norm", "pair", 2 * width),
            packed(*self._linear(f"{name}.merge", width, width)),
            after_norm("mlp.0", "mlp.1", inner_width),
            packed(*self._linear(f"{name}.mlp.3", width, inner_width)),
            self._tensor(f"{name}.order", 1 + MOST_EARLIER, 2 * width)[:3] if kind == "temporal" else None,
        )

    def _filters(self, name: str, *shape: int) -> np.ndarray:
        return self._tensor(f"mend.{name}.start", *shape) + BANK_PACE * self._tensor(f"mend.{name}.learnt", *shape)

    def _linear(self, name: str, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        return self._tensor(f"{name}.weight", *shape), self._tensor(f"{name}.bias", shape[0])

    def _tensor(self, name: str, *shape: int) -> np.ndarray:
        """Kernels check no bounds, so every shape is checked here."""
        if name not in self._tensors or self._tensors[name].shape != shape:
            raise files.damaged(self._path)
        return self._tensors[name]


def for_host(path: Path) -> HostNetwork:
    return _for_host(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _for_host(path: Path, modified_ns: int) -> HostNetwork:
    """`modified_ns` is there to make the cache notice a file that was trained again."""
    return HostNetwork(path)


def _padded(signals: np.ndarray) -> np.ndarray:
    return np.concatenate([signals, np.zeros_like(signals[: head.SIGNALS - _SIGNALS])])


def _neighbours(positions: np.ndarray, real: int, radius: int) -> np.ndarray:
    """[N, (2 radius + 1) ** 2]: the entries around each, among the first `real`, or ABSENT."""
    rows, columns = positions.max(0) + 1 + 2 * radius
    entries, corners = np.full(rows * columns, ABSENT), positions[:, 0] * columns + positions[:, 1]
    entries[corners[:real] + radius * (columns + 1)] = np.arange(real)
    line = np.arange(2 * radius + 1)
    return entries.take(corners[:, None] + (line[:, None] * columns + line).ravel())
