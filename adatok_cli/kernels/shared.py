"""Passes a named tuple between kernels as one pointer. Numba would copy seven words for each array in it, per call."""

from typing import Any

from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class Shared(types.Type):
    def __init__(self, fields: Any) -> None:
        self.fields = fields
        super().__init__(f"shared({fields})")

    def member(self, name: str) -> tuple[int, Any]:
        """A field's place and type. One that is itself a named tuple with arrays stays behind its pointer."""
        place = self.fields.fields.index(name)
        kind = self.fields[place]
        has_arrays = isinstance(kind, types.NamedTuple) and any(isinstance(each, types.Array) for each in kind)
        return place, Shared(kind) if has_arrays else kind


@register_model(Shared)
class _SharedModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Shared) -> None:
        super().__init__(manager, kind, manager.lookup(kind.fields).get_value_type().as_pointer())


@infer_getattr
class _Members(AttributeTemplate):
    key = Shared

    def generic_resolve(self, kind: Shared, name: str) -> Any:  # type: ignore[override]
        return kind.member(name)[1]


@lower_getattr_generic(Shared)
def _read_member(context: Any, builder: Any, kind: Shared, pointer: Any, name: str) -> Any:
    place, member = kind.member(name)
    address = cgutils.gep_inbounds(builder, pointer, 0, place)
    return address if isinstance(member, Shared) else builder.load(address)


def _shared(_: Any, fields: Any) -> Any:
    """The same fields, valid until the calling kernel returns."""
    return Shared(fields)(fields), lambda context, builder, _, args: cgutils.alloca_once_value(builder, args[0])


shared: Any = intrinsic(_shared)
