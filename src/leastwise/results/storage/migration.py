"""From an older format to the current one, as a change to the JSON document.

The step runs after the checksum is verified and before any field is read, so the codecs know the
current format only. A new field gets the value under which the model predicts as it always did.
"""

import base64
import re
from copy import deepcopy
from typing import Any

import numpy as np

_CLUSTERS = re.compile(r", ([\d,]+(?: and [\d,]+)*) clusters$")


def from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """The same model in format 2."""
    document = deepcopy(stored)
    document["version"] = 2
    _migrate_solution(document["solution"])
    if document["estimator"]["kind"] == "quantile":
        document["solution"]["details"]["null_loss"] = "NaN"  # It cannot be had without the rows.
        covariance = "cr1" if document["estimator"]["clustered"] else "sandwich"
        document["estimator"] |= {"covariance": covariance, "seed": 0}
    if document["estimator"]["kind"] == "bayes":
        document["solution"]["details"]["column_sd"] = None  # Its prior is in the data's units.
    if document["estimator"]["kind"] == "pcr":
        document["solution"]["details"]["centring"] = None  # Only its moments can give it.
    if document["estimator"]["kind"] == "tls":
        document["estimator"]["cov_type"] = "classical"
    if document["estimator"]["kind"] in ("tls", "york"):
        document["estimator"]["widens"] = False
    if document["encoder"]["kind"] == "table":
        _migrate_terms(document["encoder"])
    count_clusters(document)
    return document


def count_clusters(part: Any) -> None:
    """Give its `clusters` to each covariance that has them only in its label, in place."""
    if isinstance(part, dict) and "wishart" in part and "clusters" not in part:
        found = _CLUSTERS.search(str(part.get("label")))
        part["clusters"] = [*map(int, found[1].replace(",", "").split(" and "))] if found else []
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            count_clusters(inner)


def _migrate_solution(solution: dict[str, Any]) -> None:
    solution["span"] = None  # So every row is predicted.
    solution["centred"] = None
    solution["tally"]["order"] = None
    if (errors := solution["uncertainty"]) is not None and errors["kind"] == "factor":
        errors |= {"leverages": [], "bias": None, "wishart": False}  # So clustered errors stay CR1.
    if errors is not None and errors["kind"] == "low_rank":
        errors["constant"] = None
    if (moments := solution["moments"]) is not None:
        moments["tally"]["order"] = None
        survey = moments["survey"]  # It gains a row of averages. Zeros keep R² uncentred.
        rows, columns = survey["shape"]
        data = base64.b64decode(survey["data"]) + np.zeros(columns).tobytes()
        survey |= {"shape": [rows + 1, columns], "data": base64.b64encode(data).decode()}


def _migrate_terms(encoder: dict[str, Any]) -> None:
    encoder["extent"] = encoder["timeline"] = None
    for state in encoder["transforms"]:
        if "knots" in state:
            state["spans_constant"] = False  # So the spline keeps all its columns.
    for _, levels in encoder["levels"]:
        # Long decimal IDs were read as floats. If every long level is one, it stands for all the
        # IDs that round to it.
        long = {level for level in levels if isinstance(level, int) and 2**53 < abs(level) < 1e308}
        if all(level == float(level) for level in long):
            levels[:] = [float(v) if isinstance(v, int) and v in long else v for v in levels]
