"""Model files: safetensors with JSON metadata and a checksum. See docs/files.md."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import safetensors.numpy

from fastmlp._io.atomic import FilePath, write_atomically
from fastmlp._io.serialization import SerializedModel, check_version, deserialize_model
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array

# safetensors writes metadata keys in random order, so only a single key gives reproducible bytes.
_METADATA_KEY = "fastmlp"
_CHECKSUM_KEY = "sha256"
# safetensors rejects a header of 100 MB, so long metadata is stored as an array.
_MAX_HEADER_METADATA_BYTES = 2**20
_METADATA_ARRAY_KEY = "description"
_METADATA_ARRAY_FORMAT_VERSION = 2

_DESERIALIZATION_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
_DTYPES = {"BOOL", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"}


def write_model(path: FilePath, state: SerializedModel) -> None:
    """Write `state` and its checksum to `path` atomically."""
    text = _to_json(state.metadata)
    arrays = dict(state.arrays)
    if len(text) > _MAX_HEADER_METADATA_BYTES:
        arrays[_METADATA_ARRAY_KEY] = np.frombuffer(text.encode(), np.uint8)
        text = _to_json({"version": _METADATA_ARRAY_FORMAT_VERSION})
    arrays[_CHECKSUM_KEY] = _compute_checksum(text, arrays)
    _check_available_memory(2 * (sum(array.nbytes for array in arrays.values()) + len(text)))
    write_atomically(path, safetensors.numpy.save(arrays, {_METADATA_KEY: text}))


def read_model(path: FilePath) -> tuple[Model, dict[str, Any]]:
    """Return the validated model and all metadata, including any "estimator" entry."""
    state = read_verified_file(os.fspath(path))
    if "checkpoint" in state.metadata:
        raise ValueError(
            f"{os.fspath(path)} is a checkpoint, not a model; pass it to fit as `checkpoint`"
        )
    with wrap_load_errors(path):
        return deserialize_model(state), state.metadata


def read_verified_file(path: str) -> SerializedModel:
    """Return the metadata and arrays of `path`, after checking its version and checksum.

    The header is validated first, so that a large file of another format is never read in full.
    """
    _check_header_prefix(path)
    try:
        with safetensors.safe_open(path, "np") as file:
            text = (file.metadata() or {}).get(_METADATA_KEY)
            if text is None:
                raise ValueError(
                    f"{path} is a foreign safetensors file: it has no {_METADATA_KEY!r} metadata"
                )
            metadata = _parse_metadata(text, path)
            check_version(metadata, path)
            _check_available_memory(os.path.getsize(path))
            arrays = {name: _read_array(file, name, path) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        if "incomplete" in str(error).lower():
            raise ValueError(
                f"{path} is cut short (truncated) or has trailing bytes: its size does not match "
                "its header"
            ) from error
        raise ValueError(f"{path} is corrupt: {error!s:.300}") from error
    if not np.array_equal(arrays.pop(_CHECKSUM_KEY, ()), _compute_checksum(text, arrays)):
        raise ValueError(f"{path} is corrupt: its contents do not match its checksum")
    if _METADATA_ARRAY_KEY in arrays:
        metadata = _parse_metadata(arrays.pop(_METADATA_ARRAY_KEY).tobytes(), path)
    return SerializedModel(metadata, arrays)


@contextmanager
def wrap_load_errors(path: FilePath) -> Iterator[None]:
    """Convert an error in deserializing the verified contents of `path` to a ValueError."""
    try:
        yield
    except _DESERIALIZATION_ERRORS as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{os.fspath(path)} is inconsistent: {cause:.300}") from error


def _to_json(metadata: dict[str, Any]) -> str:
    # The default ASCII escapes preserve lone surrogates, which UTF-8 cannot encode.
    return json.dumps(metadata, separators=(",", ":"))


def _check_available_memory(byte_count: int) -> None:
    """Raise MemoryError if `byte_count` bytes are unavailable; safetensors would panic or abort."""
    np.empty(byte_count, np.uint8)


def _compute_checksum(text: str, arrays: dict[str, Array]) -> Array:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name} {array.dtype.name} {list(array.shape)}\n".encode())
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _check_header_prefix(path: str) -> None:
    """Check that the file starts with an 8-byte header length and the "{" of a JSON object."""
    with open(path, "rb") as file:
        prefix = file.read(9)
        file_size = os.fstat(file.fileno()).st_size
    if prefix[8:] not in b"{" or any(prefix[4:8]):
        raise ValueError(
            f"{path} is not a fastmlp model: its format is foreign, or its header is corrupt"
        )
    if 8 + int.from_bytes(prefix[:8], "little") > file_size:
        raise ValueError(
            f"{path} is cut short (truncated): it ends inside its header, after {file_size} bytes"
        )


def _parse_metadata(text: str | bytes, path: str) -> dict[str, Any]:
    try:
        metadata = json.loads(text)
    except (RecursionError, ValueError):
        metadata = None
    if not isinstance(metadata, dict):
        raise ValueError(f"{path} is corrupt: its metadata is not a JSON object")
    return metadata


def _read_array(file: Any, name: str, path: str) -> Array:
    if file.get_slice(name).get_dtype() in _DTYPES:
        with suppress(ValueError):  # safetensors allows shapes that NumPy does not
            return file.get_tensor(name)
    raise ValueError(f"{path} is corrupt: the array {name!r} has an unsupported dtype or shape")
