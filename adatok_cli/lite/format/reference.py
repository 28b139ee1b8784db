"""The motion reference: kept tokens carried along the motion, from both sides in time."""

from collections.abc import Sequence

from adatok_cli.core.coding import Tools
from adatok_cli.kernels.range_coder import finish_encoding
from adatok_cli.lite.format.field import Field, new_field
from adatok_cli.lite.format.motion_syntax import code_field, most_field_bytes, write_field
from adatok_cli.lite.format.order import halving_order
from adatok_cli.lite.format.predict import predict
from adatok_cli.lite.format.priors import Priors
from adatok_cli.lite.picture import Layout, Picture
from adatok_cli.tokens.protocol import Coded, Slot, anchors_after


class Motion:
    """All that a decoder needs of it."""

    def __init__(self, layout: Layout, tools: Tools, priors: Priors) -> None:
        self.layout, self.tools = layout, tools
        self._model = priors.model("motion")
        self._anchors: dict[int, Field | None] = {}

    def order(self, first: int, count: int, anchors: Sequence[int]) -> list[Slot]:
        return halving_order(range(first, first + count), anchors)

    def predict(self, motion: Field | None, references: Sequence[Coded]) -> Picture:
        """A repeat has no motion."""
        return predict(motion, references[0].held, references[1].held) if motion else references[0].held.copy()

    def pack(self, steps: Sequence[Coded]) -> bytes:
        coder = self._model.encoder(len(steps) * most_field_bytes(self.layout.rows * self.layout.columns))
        for field in (step.motion for step in steps if step.motion):
            write_field(coder, field)
        return finish_encoding(coder)

    def unpack(self, data: bytes, slots: Sequence[Slot]) -> list[Field | None]:
        coder = self._model.decoder(data)
        fields = dict(self._anchors)
        for slot in slots:
            fields[slot.index] = None
            if slot.references:
                field = new_field(self.layout, slot, [fields[index] for index in slot.references], self.tools)
                code_field(coder, field, field.motions)
                fields[slot.index] = field
        self._anchors = {index: fields[index] for index in anchors_after(slots, [*self._anchors])}
        return [fields[slot.index] for slot in slots]
