"""The kinds of value in a saved model, each with how it is written and how it is checked when read."""

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from leastwise.support.errors import listing

# The length of each named axis. One that the model does not fix is set by the first array to use it.
type Sizes = dict[str, int]

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_TYPES = {"float64": "<f8", "int64": "<i8"}


class Codec(NamedTuple):
    """From a value to JSON, and back."""

    write: Callable[[Any], Any]
    read: Callable[[Any, Sizes], Any]


class Invalid(Exception):
    """A value that the format does not allow. `place` gathers the fields around it."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.place: list[str] = []

    @property
    def cause(self) -> str:
        """The problem, led by where it is."""
        return f"{'.'.join(self.place) or 'the model'} {self}"


def require(condition: Any, problem: str) -> None:
    """Refuse the value being read, unless the condition holds."""
    if not condition:
        raise Invalid(problem)


def read_field(stored: Mapping[str, Any], name: str, codec: Codec, sizes: Sizes) -> Any:
    """One field of an object. A refusal says which."""
    try:
        require(name in stored, "is missing")
        return codec.read(stored[name], sizes)
    except Invalid as error:
        error.place.insert(0, name)
        raise


def where(codec: Codec, test: Callable[[Any], Any], problem: str) -> Codec:
    """The values of `codec` that pass a test."""

    def read(stored: Any, sizes: Sizes) -> Any:
        value = codec.read(stored, sizes)
        require(test(value), problem)
        return value

    return Codec(codec.write, read)


def _write_number(value: Any) -> Any:
    if isinstance(value, int | np.integer):
        return int(value)
    return float(value) if math.isfinite(value) else _NOT_FINITE[(value > 0) + 2 * (value < 0)]


def _read_number(stored: Any, sizes: Sizes) -> Any:
    if stored in _NOT_FINITE:
        return float(stored)
    require(type(stored) is float or (type(stored) is int and abs(stored) < 2**64), "is no number")
    return stored


ANYTHING = Codec(lambda value: value, lambda stored, _: stored)
TEXT = where(ANYTHING._replace(write=str), lambda value: type(value) is str, "is not text")
FLAG = where(ANYTHING._replace(write=bool), lambda v: type(v) is bool, "is not true or false")
INTEGER = where(ANYTHING._replace(write=int), lambda v: type(v) is int, "is no whole number")
COUNT = where(INTEGER, lambda value: 0 <= value < 2**64, "is out of range")
NUMBER = Codec(_write_number, _read_number)
REAL = Codec(_write_number, lambda stored, sizes: float(_read_number(stored, sizes)))
FINITE = where(REAL, math.isfinite, "is not finite")
MAGNITUDE = where(REAL, lambda value: not value < 0, "is negative")
POSITIVE = where(FINITE, lambda value: value > 0, "is not positive")


def choice(*choices: str) -> Codec:
    """One of a few words."""
    return where(TEXT, lambda value: value in choices, f"is not one of {listing(choices)}")


def optional(codec: Codec) -> Codec:
    """A value, or null."""
    return Codec(
        lambda value: None if value is None else codec.write(value),
        lambda stored, sizes: None if stored is None else codec.read(stored, sizes),
    )


def either(kind: type, stored_kind: type, codec: Codec, otherwise: Codec) -> Codec:
    """`codec` for a value of `kind`, which it writes as a `stored_kind`."""
    return Codec(
        lambda value: (codec if isinstance(value, kind) else otherwise).write(value),
        lambda stored, sizes: (codec if type(stored) is stored_kind else otherwise).read(
            stored, sizes
        ),
    )


def sequence(codec: Codec, build: Callable[[Any], Any] = tuple) -> Codec:
    """A list of values."""

    def read(stored: Any, sizes: Sizes) -> Any:
        require(type(stored) is list, "is not a list")
        return build(codec.read(item, sizes) for item in stored)

    return Codec(lambda values: [codec.write(value) for value in values], read)


def named(codec: Codec) -> Codec:
    """Values by name, as [name, value] pairs: their order matters, and JSON objects have none."""

    def read(stored: Any, sizes: Sizes) -> tuple[str, Any]:
        require(type(stored) is list and len(stored) == 2, "is not a list of pairs")
        return TEXT.read(stored[0], sizes), codec.read(stored[1], sizes)

    pairs = sequence(Codec(lambda pair: [pair[0], codec.write(pair[1])], read), dict)
    return Codec(lambda values: pairs.write(values.items()), pairs.read)


def fields(**codecs: Codec) -> Codec:
    """An object with exactly these fields, from and to a dict."""

    def write(values: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := values.keys() - codecs.keys():
            raise NotImplementedError(f"The format has no field for {listing(sorted(unknown))}.")
        return {name: codec.write(values[name]) for name, codec in codecs.items()}

    def read(stored: Any, sizes: Sizes) -> dict[str, Any]:
        require(type(stored) is dict, "is not an object")
        unknown = sorted(stored.keys() - codecs.keys())
        require(not unknown, f"has no place for {listing(unknown)}")
        return {name: read_field(stored, name, codec, sizes) for name, codec in codecs.items()}

    return Codec(write, read)


def record(build: Callable[..., Any], /, **codecs: Codec) -> Codec:
    """An object whose fields are a value's attributes, and the arguments that `build` it again."""
    plain = fields(**codecs)
    return Codec(
        lambda value: plain.write({name: getattr(value, name) for name in codecs}),
        lambda stored, sizes: build(**plain.read(stored, sizes)),
    )


def variant(**kinds: tuple[type, Codec]) -> Codec:
    """One of several objects, told apart by a field `kind`."""

    def write(value: Any) -> dict[str, Any]:
        for kind, (cls, codec) in kinds.items():
            if type(value) is cls:
                return {"kind": kind, **codec.write(value)}
        raise NotImplementedError(f"The format has no kind for {type(value).__name__}.")

    def read(stored: Any, sizes: Sizes) -> Any:
        require(type(stored) is dict, "is not an object")
        _, codec = kinds[read_field(stored, "kind", choice(*kinds), sizes)]
        return codec.read({name: v for name, v in stored.items() if name != "kind"}, sizes)

    return Codec(write, read)


_ARRAY = fields(type=choice(*_TYPES), shape=sequence(COUNT), order=choice("C", "F"), data=TEXT)


def _length(axis: str | int | None, found: int, sizes: Sizes) -> int:
    if not isinstance(axis, str):
        return found if axis is None else axis
    extra, _, name = axis.rpartition("+")
    return int(extra or 0) + sizes.setdefault(name, found - int(extra or 0))


def array(
    *axes: str | int | None, types: tuple[str, ...] = ("float64",), keep_order: bool = False
) -> Codec:
    """An array whose axes are lengths, names of `Sizes` such as "1+predictors", or None for any.

    Kernels need C order. BLAS rounds differently in each order, so its arrays `keep_order`.
    """

    def write(value: Any) -> Any:
        value = np.asarray(value)
        kind = "int64" if value.dtype.kind in "iu" and "int64" in types else types[0]
        order: Any = "F" if keep_order and np.isfortran(value) else "C"
        data = base64.b64encode(value.astype(_TYPES[kind], copy=False).tobytes(order)).decode()
        return _ARRAY.write({"type": kind, "shape": value.shape, "order": order, "data": data})

    def read(stored: Any, sizes: Sizes) -> Any:
        kind, shape, order, text = _ARRAY.read(stored, sizes).values()
        require(kind in types, f"must hold {types[0]}")
        require(len(shape) == len(axes), f"has {len(shape)} axes, and needs {len(axes)}")
        wanted = tuple(_length(*pair, sizes) for pair in zip(axes, shape, strict=True))
        require(shape == wanted, f"has shape {shape}, and needs {wanted}")
        data = base64.b64decode(text, validate=True)
        require(len(data) == 8 * math.prod(shape), "has more or less data than its shape says")
        values = np.frombuffer(data, _TYPES[kind]).reshape(shape, order=order)
        return values.astype(kind, order=order if keep_order else "C")

    return Codec(write, read)


def finite(codec: Codec) -> Codec:
    """Arrays with no NaN or infinity."""
    return where(codec, lambda values: np.isfinite(values).all(), "is not finite")


def within(codec: Codec, axis: str) -> Codec:
    """Whole numbers from zero up to, but not including, the length of an axis."""

    def read(stored: Any, sizes: Sizes) -> Any:
        value, end = codec.read(stored, sizes), _length(axis, 0, sizes)
        require(all(0 <= place < end for place in np.ravel(value)), f"is not from 0 to {end - 1}")
        return value

    return Codec(codec.write, read)


def by_target(single: Codec, several: Codec) -> Codec:
    """A value that has a target axis only if y had one."""
    return Codec(
        either(np.ndarray, dict, several, single).write,
        lambda stored, sizes: (single if sizes["single"] else several).read(stored, sizes),
    )
