"""Holding files that are read together to one meaning for each column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.data.files.dialect import Codes, Meaning, folded
from leastwise.data.frames import Frame
from leastwise.data.streams import Batch, Request
from leastwise.support.errors import InputError
lazy from leastwise.data.files.statistical import shared_labels, with_labels

_LABELS_JUDGED = 20
_SCALES = {"scale_percent": "5%", "scale_bare": "5"}
# Ways to write the same label, of which a file gets another when a spreadsheet saves it again.
_FORM = re.compile(
    r"(?P<number_point>-?\d+\.\d+)|(?P<number_comma>-?\d+,\d+)"
    r"|(?P<date_iso>\d{4}-\d\d-\d\d)|(?P<date_midnight>\d{4}-\d\d-\d\d[T ]00:00[:.0]*)"
    r"|(?P<date_slashes>\d\d?/\d\d?/\d{4})|(?P<date_points>\d\d?\.\d\d?\.\d{4})"
)


class Known:
    """What each column was found to be in earlier files and chunks, which later ones follow."""

    def __init__(self, files: Sequence[Any]) -> None:
        self.meanings: dict[str, Meaning] = {}
        self.codes: dict[str, Codes] = {}
        self.units: dict[str, str] = {}
        self._forms: dict[str, dict[str, str]] = defaultdict(dict)
        self._may_differ = len(files) > 1 and any(file.cost == "parsing" for file in files)
        labels = [own for file in files if (own := getattr(file, "labels", None))]
        self.labels = shared_labels(labels) if labels else {}

    def agreeing(self, request: Request, batch: Batch) -> Batch:
        """A batch with the value labels of other files, unless it writes a column in another way."""
        if not self._may_differ:
            return batch
        columns = batch.frame.columns(request.columns)
        for name, column in columns.items():
            labels = self.labels.get(folded(name)) if self.labels else None
            if labels is not None and not (column.codes or column.declared):
                columns[name] = with_labels(name, column, labels, request, batch.file)
            if column.kind == "number":
                form = "scale_percent" if name in batch.percentages else "scale_bare"
                if form not in self._forms[name] and (np.abs(column.floats()) > 0).any():
                    self._require_one_form(name, {form: _SCALES[form]}, batch)
            elif request.fitting and not batch.rows_before and name not in request.levels:
                found = map(_FORM.fullmatch, map(str, column.labels[:_LABELS_JUDGED]))
                self._require_one_form(name, {str(m.lastgroup): m[0] for m in found if m}, batch)
        frame = Frame(list(columns), batch.frame.rows, list(columns.values()).__getitem__)
        return batch._replace(frame=frame)

    def _require_one_form(self, name: str, forms: dict[str, str], batch: Batch) -> None:
        for form, text in forms.items():
            earlier, kind = self._forms[name], form.partition("_")[0]
            others = [example for own, example in earlier.items() if own.startswith(kind)]
            if others and form not in earlier:
                risk = (
                    "5 could mean 5% or 500%" if form in _SCALES else "one level could count as two"
                )
                raise InputError(
                    f"{name!r} is written like {text!r} in {batch.file}, and like {others[0]!r} in the "
                    f"rows before, so {risk}. Write it alike in all the files."
                )
        self._forms[name].update(forms)
