"""Type-preserving JSON serialization of labels, categories and parameters, without pickle.

A value of a type that JSON lacks becomes an object with one key, the tag of that type.
"""

import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import check_choice

_BIT_GENERATORS = (
    "PCG64",
    "PCG64DXSM",
    "Philox",
    "SFC64",
)  # MT19937 is stored in NumPy's legacy format


def to_json(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, type) and issubclass(value, np.floating | float):
        value = np.dtype(value)
    type_names = {
        f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(value).__mro__
    }
    for tag, codec in _CODECS.items():
        if (
            codec.type in type_names
            if isinstance(codec.type, str)
            else isinstance(value, codec.type)
        ):
            return {tag: codec.encode(value)}
    raise TypeError(
        f"a model file cannot store {value!r}, of type {type(value).__name__}. Replace that label "
        "or parameter, or use pickle"
    )


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) != 1 or not value.keys() <= _CODECS.keys():
        raise ValueError(f"a stored value must have one known type tag, got {sorted(value)}")
    [(tag, content)] = value.items()
    return _CODECS[tag].decode(content)


def _encode_array(array: Array) -> list[Any]:
    if array.dtype.kind in "OT":
        return ["object", array.shape, to_json(list(array.flat))]
    if array.dtype.kind not in "biufmMSU":
        raise TypeError(f"a model file cannot store values of dtype {array.dtype}")
    return [array.dtype.str, array.shape, array.tobytes().hex()]


def _decode_array(content: list[Any]) -> Array:
    dtype, shape, items = content
    if dtype == "object":
        return np.fromiter(map(from_json, items), object, len(items)).reshape(shape)
    array = np.frombuffer(bytearray.fromhex(items), dtype).reshape(shape)
    if array.dtype.kind not in "biufmMSU":
        raise ValueError(f"a stored array cannot have dtype {array.dtype}")
    if array.dtype.kind == "U" and np.any(array.ravel().view(f"{dtype[0]}u4") > 0x10FFFF):
        raise ValueError("a stored string array has a code point above the Unicode maximum")
    return array


def _encode_random_state(rng: np.random.RandomState) -> Any:
    state = rng.get_state(legacy=False)
    return to_json(list(rng.get_state()) if state["bit_generator"] == "MT19937" else state)


def _decode_random_state(content: Any) -> np.random.RandomState:
    state = from_json(content)
    if isinstance(state, dict):
        name = check_choice(state["bit_generator"], "bit generator", _BIT_GENERATORS)
        position = state.get("buffer_pos", 0)
        length = len(state.get("buffer", ()))
    else:
        name = "MT19937"
        position = state[2]
        length = len(state[1])
        state = tuple(state)
    if position not in range(length + 1):  # NumPy would read past the buffer
        raise ValueError(f"a random state's position must be in [0, {length}], got {position}")
    rng = np.random.RandomState(getattr(np.random, name)(0))
    rng.set_state(state)
    return rng


class _Codec(NamedTuple):
    type: Any  # a type, or its qualified name if its package is optional
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _make_pandas_codec(name: str, get_arguments: Callable[[Any], list[Any]]) -> _Codec:
    return _Codec(
        f"pandas.{name}",
        lambda value: to_json(get_arguments(value)),
        lambda content: getattr(import_module("pandas"), name)(*from_json(content)),
    )


# A subclass comes before its base: NumPy's float64 is a float, and a datetime is a date.
_CODECS = {
    "array": _Codec(np.ndarray, _encode_array, _decode_array),
    "scalar": _Codec(
        np.generic, lambda v: _encode_array(np.array(v)), lambda c: _decode_array(c)[()]
    ),
    "dtype": _Codec(np.dtype, str, np.dtype),
    "float": _Codec(float, repr, float),
    "bytes": _Codec(bytes, bytes.hex, bytes.fromhex),
    "tuple": _Codec(tuple | range, lambda v: to_json(list(v)), lambda c: tuple(from_json(c))),
    "dict": _Codec(
        dict, lambda v: to_json(list(map(list, v.items()))), lambda c: dict(from_json(c))
    ),
    "interval": _make_pandas_codec("Interval", lambda v: [v.left, v.right, v.closed]),
    "period": _make_pandas_codec("Period", lambda v: [str(v), v.freqstr]),
    "timestamp": _make_pandas_codec("Timestamp", lambda v: [v.isoformat()]),
    "duration": _make_pandas_codec("Timedelta", lambda v: [v.to_timedelta64()]),
    "decimal": _Codec(Decimal, str, Decimal),
    "fraction": _Codec(Fraction, lambda v: v.as_integer_ratio(), lambda c: Fraction(c[0], c[1])),
    "datetime": _Codec(datetime, datetime.isoformat, datetime.fromisoformat),
    "date": _Codec(date, date.isoformat, date.fromisoformat),
    "time": _Codec(time, time.isoformat, time.fromisoformat),
    "timedelta": _Codec(
        timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda c: timedelta(*c)
    ),
    "uuid": _Codec(UUID, str, UUID),
    "random_state": _Codec(np.random.RandomState, _encode_random_state, _decode_random_state),
}
