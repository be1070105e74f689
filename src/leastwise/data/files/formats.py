"""Which kind of file this is, by its first bytes and then by its name."""

import re
from pathlib import Path

from leastwise.support.errors import InputError

# Each goes on past the letters that a header could start with, as in `PAR1,y`.
_SIGNATURES = {
    "Parquet": rb"PAR1[\0\x15-\x1f]",
    "Arrow": rb"ARROW1\0|\xff\xff\xff\xff",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "SPSS": rb"\$FL[23]@\(#\)",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
# A damaged file is better named as what it should be. Many programs call plain text a workbook.
_SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "Arrow"),
    **dict.fromkeys((".sav", ".zsav"), "SPSS"),
    ".sas7bdat": "SAS",
}
# What else a table may be saved as, and what to do about it.
_UNPACK, _RESAVE = "Unpack it, or use gzip.", "Save it as CSV or .xlsx."
_OTHERS = {
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)\b": f"HTML or XML, and not a table. {_RESAVE}",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': f"JSON, and not a table. {_RESAVE}",
    rb"%PDF-[0-9]": f"a PDF, and not a table. {_RESAVE}",
    rb"BZh[1-9]1AY": f"compressed with bzip2. {_UNPACK}",
    rb"\xfd7zXZ\0": f"compressed with xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with Zstandard. {_UNPACK}",
}


def unreadable(error: OSError) -> InputError:
    """The error for a file or folder that the system would not read."""
    return InputError(f"{error.filename or 'The input'} cannot be read: {error.strerror}.")


def format_of(path: Path, name: str) -> str:
    """A key of `_SIGNATURES`, or "text"."""
    with open(path, "rb", buffering=0) as file:
        start = file.read(32)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start):
            return kind
    for signature, verdict in _OTHERS.items():
        if re.match(signature, start):
            raise InputError(f"{name} is {verdict}")
    return _SUFFIXES.get(path.suffix.lower(), "text")
