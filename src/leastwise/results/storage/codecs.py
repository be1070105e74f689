"""From an annotation to its codec. msgspec checks the JSON against a mirror of the annotation, and
the codec then builds the value and runs the checks of `rows.fields`."""

import inspect
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, TypeAliasType, Union, get_args, get_origin

import msgspec
import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.fields import (
    BlasFloats,
    Check,
    Integers,
    Invalid,
    SavedAs,
    Sizes,
    Unsaved,
    require,
)
from leastwise.support.errors import listing

_LITTLE_ENDIAN = {"float64": "<f8", "int64": "<i8"}


class Codec(NamedTuple):
    """How the values of one annotation are saved."""

    mirror: Any  # What stands for them in a file, as a type that msgspec knows.
    classes: tuple[type, ...]  # Of the values and of their mirrors, by which a union tells its own.
    write: Callable[[Any], Any]  # From a value to its mirror.
    read: Callable[[Any, Sizes], Any] = lambda stored, _: stored


def dump(value: Any, hint: Any) -> Any:
    """A value as JSON."""
    return msgspec.to_builtins(codec_of(hint).write(value))


def restore(stored: Any, hint: Any, sizes: Sizes, *place: str) -> Any:
    """The value that some JSON stands for. A refusal names the field, starting from `place`."""
    codec = codec_of(hint)
    try:
        return codec.read(msgspec.convert(stored, codec.mirror), sizes)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        steps = path.removesuffix("`").split(".")[1:]
        raise Invalid(f"is not valid ({problem})", *place, *steps) from None
    except Invalid as error:
        error.place[:0] = place
        raise


@lru_cache(maxsize=1024)
def codec_of(hint: Any) -> Codec:
    """The codec of an annotation. A codec stands for itself."""
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, Codec):
        return hint
    if hint in _BASIC:
        return _BASIC[hint]
    if isinstance(hint, TypeAliasType):
        return codec_of(hint.__value__)
    if origin is Annotated:
        return converted(*arguments) if isinstance(arguments[1], SavedAs) else checked(*arguments)
    if origin is Union:
        return either(*arguments)
    if origin is Literal:
        return _BASIC[type(arguments[0])]._replace(mirror=hint)
    if origin in (list, Sequence):
        return _sequence(list, codec_of(arguments[0]))
    if origin is tuple and arguments[-1] is ...:
        return _sequence(tuple, codec_of(arguments[0]))
    if origin in (dict, Mapping):
        return _named(codec_of(arguments[1]))
    if hasattr(hint, "__match_args__"):  # A dataclass or a named tuple.
        return record(hint)
    raise NotImplementedError(f"The format has no form for {hint}.")


def checked(hint: Any, *checks: Check) -> Codec:
    """The values of `hint` that pass some checks."""
    inner = codec_of(hint)

    def read(stored: Any, sizes: Sizes) -> Any:
        value = inner.read(stored, sizes)
        for check in checks:
            check(value, sizes)
        return value

    return inner._replace(read=read)


def converted(cls: type, saved_as: SavedAs) -> Codec:
    """The values of a class, saved as those of another."""
    inner = codec_of(saved_as.stored)
    return Codec(
        inner.mirror,
        (cls, *inner.classes),
        lambda value: inner.write(saved_as.pack(value)),
        lambda stored, sizes: saved_as.unpack(inner.read(stored, sizes)),
    )


def either(*hints: Any) -> Codec:
    """The codec of a union."""
    codecs = [codec_of(hint) for hint in hints]
    by_class = {cls: codec for codec in codecs for cls in codec.classes}

    def own(value: Any) -> Codec:
        for cls in type(value).__mro__:
            if cls in by_class:
                return by_class[cls]
        raise NotImplementedError(f"The format has no form for {type(value).__name__} here.")

    return Codec(
        Union[*(codec.mirror for codec in codecs)],
        tuple(by_class),
        lambda value: own(value).write(value),
        lambda stored, sizes: own(stored).read(stored, sizes),
    )


def _sequence(build: type, item: Codec) -> Codec:
    return Codec(
        list[item.mirror],  # type: ignore[name-defined]
        (list, tuple),
        lambda values: [item.write(value) for value in values],
        lambda stored, sizes: build(item.read(value, sizes) for value in stored),
    )


def _named(item: Codec) -> Codec:
    """Values by name, as [name, value] pairs: their order matters, and JSON objects have none."""
    return Codec(
        list[tuple[str, item.mirror]],  # type: ignore[name-defined]
        (list, dict),
        lambda values: [(name, item.write(value)) for name, value in values.items()],
        lambda stored, sizes: {name: item.read(value, sizes) for name, value in stored},
    )


def fields(hints: Mapping[str, Any], kind: str | None = None) -> Codec:
    """A dict with exactly these keys. In a union, it is told from the others by a field `kind`."""
    codecs = {name: codec_of(hint) for name, hint in hints.items()}
    mirror = msgspec.defstruct(
        "Mirror",
        [(name, codec.mirror) for name, codec in codecs.items()],
        tag=kind,
        tag_field="kind" if kind else None,
        forbid_unknown_fields=True,
    )

    def write(values: Mapping[str, Any]) -> msgspec.Struct:
        if unknown := values.keys() - codecs.keys():
            raise NotImplementedError(f"The format has no field for {listing(sorted(unknown))}.")
        return mirror(*[codec.write(values[name]) for name, codec in codecs.items()])

    def read(stored: msgspec.Struct, sizes: Sizes) -> dict[str, Any]:
        values = {}
        for name, codec in codecs.items():
            try:
                values[name] = codec.read(getattr(stored, name), sizes)
            except Invalid as error:
                error.place.insert(0, name)
                raise
        return values

    return Codec(mirror, (dict, mirror), write, read)


def record(cls: type, kind: str | None = None, /, **replaced: Any) -> Codec:
    """A dataclass or a named tuple, field by field. Some fields' annotations may be `replaced`."""
    declared = typing.get_type_hints(cls, include_extras=True) | replaced
    names = [n for n in inspect.signature(cls).parameters if get_origin(declared[n]) is not Unsaved]
    plain = fields({name: declared[name] for name in names}, kind)
    return Codec(
        plain.mirror,
        (cls, plain.mirror),
        lambda value: plain.write({name: getattr(value, name) for name in names}),
        lambda stored, sizes: cls(**plain.read(stored, sizes)),
    )


class _Array(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["float64", "int64"]
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    order: Literal["C", "F"]
    data: bytes


def _array(*types: Literal["float64", "int64"], keep_order: bool = False) -> Codec:
    def write(value: Any) -> _Array:
        value = np.asarray(value)
        kind = "int64" if value.dtype.kind in "iu" and "int64" in types else types[0]
        order: Literal["C", "F"] = "F" if keep_order and np.isfortran(value) else "C"
        data = value.astype(_LITTLE_ENDIAN[kind], copy=False).tobytes(order)
        return _Array(kind, value.shape, order, data)

    def read(stored: _Array, _: Sizes) -> Array:
        kind, shape, order, data = msgspec.structs.astuple(stored)
        require(kind in types, f"must hold {types[0]}")
        require(len(data) == 8 * math.prod(shape), "has more or less data than its shape says")
        values = np.frombuffer(data, _LITTLE_ENDIAN[kind]).reshape(shape, order=order)
        return values.astype(kind, order=order if keep_order else "C")

    return Codec(_Array, (np.ndarray, _Array), write, read)


def _write_real(value: Any) -> int | float | str:
    if isinstance(value, int | np.integer):
        return int(value)
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return "NaN" if math.isnan(value) else float(value)


def _read_real(stored: float | str, _: Sizes) -> float:
    require(isinstance(stored, float) or stored in ("NaN", "Infinity", "-Infinity"), "is no number")
    return float(stored)


_BASIC: dict[Any, Codec] = {
    **dict.fromkeys((None, NoneType), Codec(None, (NoneType,), lambda _: None)),
    bool: Codec(bool, (bool, np.bool), bool),
    int: Codec(int, (int, np.integer), int),
    str: Codec(str, (str,), str),
    # In a union it takes what no other member does, such as a whole number or the word "NaN".
    float: Codec(float | str, (object,), _write_real, _read_real),
    Floats: _array("float64"),
    BlasFloats: _array("float64", keep_order=True),
    Integers: _array("int64"),
    Array: _array("float64", "int64"),
    object: Codec(Any, (object,), lambda value: value),  # JSON that its owner checks.
}
_BASIC[Any] = either(int, float, Array)  # A number, or an array of them.
