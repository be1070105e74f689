"""The file around a model: its signature, version and checksum, and what is said when it is refused."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from leastwise.results.statistics import Statistics
from leastwise.results.storage.migration import count_clusters, from_version_1
from leastwise.results.storage.model import read_model, write_model
from leastwise.rows.fields import Invalid
from leastwise.support.errors import InputError
from leastwise.support.output import replacing
from leastwise.support.version import __version__

FORMAT, VERSION = "leastwise model", 2

type Reader = Callable[[dict[str, Any]], Any]

_RESTORE = "Restore it from a copy, or fit and save the model again."
_NOT_A_MODEL = "is not a saved model. Give a file written by Fit.save or --save."
# How Python, NumPy and formulaic meet values of the right kinds that make no sense together.
_NONSENSE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)


def checksum(document: dict[str, Any]) -> str:
    """SHA-256 of all the other fields, whatever their order and spacing."""
    content = {name: value for name, value in document.items() if name != "checksum"}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _require_path(path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A model needs the path of a file, and got {type(path).__name__}.")


def write_file(fit: Statistics, path: str | os.PathLike[str]) -> None:
    """Write one fit."""
    write_fields(write_model(fit), path, read_model)


def write_fields(fields: dict[str, Any], path: str | os.PathLike[str], read: Reader) -> None:
    """Write a model that `read` can read, with one line for each top-level field."""
    _require_path(path)
    document = {"format": FORMAT, "version": VERSION, "release": __version__, **fields}
    try:
        read(document)  # Better refused now than when the fit itself is gone.
    except Invalid as error:
        raise InputError(
            f"The fit cannot be saved to {os.fspath(path)}: {error}. If its numbers "
            "overflowed, rescale the data and fit again."
        ) from None
    document["checksum"] = checksum(document)
    lines = (f'"{name}": {json.dumps(value, allow_nan=False)}' for name, value in document.items())
    with replacing(path) as temporary:
        temporary.write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_file(path: str | os.PathLike[str], read_many: Reader) -> Any:
    """The fit in a file, or what `read_many` makes of several. A refusal starts with its path."""
    _require_path(path)
    try:
        return _fit_in(_document_in(Path(path).expanduser()), read_many)
    except InputError as error:
        raise InputError(f"{os.fspath(path)} {error}") from None


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


def _document_in(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            start = file.read(256)  # A data file given by mistake may be too large to read.
            if start and not start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                raise InputError(_NOT_A_MODEL)
            data = start + file.read()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}. Check the path.") from None
    try:
        return json.loads(data, parse_constant=_refuse_constant)
    except ValueError, RecursionError:
        raise InputError(f"is damaged or truncated: it is not valid JSON. {_RESTORE}") from None


def _fit_in(document: dict[str, Any], read_many: Reader) -> Any:
    if document.get("format") != FORMAT:
        raise InputError(_NOT_A_MODEL)
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"is damaged: it has no format version. {_RESTORE}")
    if version > VERSION:
        raise InputError(
            f"is in the newer format {version}, and leastwise {__version__} reads up to format "
            f"{VERSION}. Upgrade leastwise."
        )
    try:
        if document.get("checksum") != checksum(document):
            raise Invalid("does not match its checksum")
        count_clusters(document)
        if "by" in document:
            return read_many(document)
        return read_model(from_version_1(document) if version == 1 else document)
    except (Invalid, *_NONSENSE) as error:
        cause = str(error).removesuffix(".")
    raise InputError(f"is damaged or was edited: {cause}. {_RESTORE}")
