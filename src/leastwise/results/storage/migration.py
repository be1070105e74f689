"""From an older format to the current one, as a change to the JSON document.

The step runs after the checksum is verified and before any field is read, so the codecs know the
current format only. A new field gets the value under which the model predicts as it always did.
"""

from copy import deepcopy
from typing import Any


def from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """The same model in format 2."""
    document = deepcopy(stored)
    document["version"] = 2
    document["solution"]["span"] = None  # Format 1 predicted at every row.
    if document["estimator"]["kind"] == "quantile":
        document["solution"]["details"]["null_loss"] = "NaN"  # It cannot be had without the rows.
    if document["encoder"]["kind"] == "table":
        _migrate_terms(document["encoder"])
    return document


def _migrate_terms(encoder: dict[str, Any]) -> None:
    encoder["extent"] = None
    for state in encoder["transforms"]:
        if "knots" in state:
            state["spans_constant"] = False  # So the spline keeps all its columns.
