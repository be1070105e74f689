"""What a fit remembers of its per-row options, and what that means for further rows."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from leastwise.data.opening import Encoder, open_with
from leastwise.data.remarks import Remarks
from leastwise.data.rowoptions import is_effect, is_extra, is_grouping
from leastwise.data.table import MISSING_CHOICES
from leastwise.data.terms import is_term
from leastwise.results.ranges import Ranges
from leastwise.rows.block import Source
from leastwise.rows.fields import Finite, Unsaved, must, one_of
from leastwise.support.errors import InputError, counted
lazy from leastwise.data.effects import effect_options

_ROW_OPTIONS = ("sigma", "weights", "counts")
_known = must(
    lambda options: all(
        name in _ROW_OPTIONS or is_extra(name) or is_grouping(name) for name in options
    ),
    "has an option that is not known",
)


class Usage(NamedTuple):
    """How the rows were read. Each per-row option is a column's name, a term, a scalar, or None
    if it was an array, which is not kept."""

    missing: Annotated[str, one_of(MISSING_CHOICES)]
    options: Annotated[Mapping[str, str | Finite | None], _known]
    remarks: Unsaved[Remarks] = Remarks([], {})  # Few fits have any, so they are saved apart.
    ranges: Unsaved[Ranges] = ()  # Likewise: only a curve in one column has them.

    def with_unit(self, column: str) -> str:
        """A column's name for an axis, with its unit if the file gave one."""
        unit = self.remarks.units.get(column)
        return f"{column} ({unit})" if unit else column

    @property
    def weighting(self) -> str:
        """The options that weighted the rows, in words. Empty if none did."""
        phrases = []
        for option, value in self.options.items():
            if option not in ("sigma", "weights", "counts") and not is_extra(option):
                continue
            if is_effect(option):
                continue
            if value is None:
                phrases.append(f"{option} given for each row")
            elif isinstance(value, str):
                phrases.append(f"{option} = {value!r}")
            else:
                phrases.append(f"{option} = {value:g}")
        return ", ".join(phrases)

    def new_rows(
        self, encoder: Encoder, data: Any, y: Any, options: Mapping[str, Any], responses: bool
    ) -> Source:
        """Rows to use a fit on. Those of a file must be in the units that were fitted."""
        remarks = self.remarks.for_new_rows() if self.remarks.units else None
        return open_with(encoder, data, y, options, "drop", responses, remarks)

    def for_levels(self, absorb: Any = None) -> dict[str, Any]:
        """The options that give more rows their fixed effects: `absorb`, or the fit's own columns."""
        own = {option: value for option, value in self.options.items() if is_effect(option)}
        if absorb is None:
            if None in own.values():
                raise InputError(
                    "The fit was given its fixed effects as values. Give those of these rows too, "
                    "as absorb=."
                )
            return own
        given = effect_options("", absorb, by_formula=all(own.values()))
        if len(given) != len(own):
            raise InputError(
                f"`absorb` has {counted(len(given), 'column')}, and the fit's fixed effects have "
                f"{len(own)}. Give the same effects, in the same order."
            )
        return given if given.keys() == own.keys() else dict(zip(own, given.values(), strict=True))

    def for_readings(self, options: dict[str, Any], in_rows: bool) -> dict[str, Any]:
        """The weighting of new readings: the one given, or the fit's own if that was a scalar, or a
        term and the readings come `in_rows` that it can be worked out from."""
        for option in ("sigma", "weights") if "sigma" not in options else ():
            if option in self.options and option not in options:
                own = self.options[option]
                if options or not (isinstance(own, float) or (in_rows and is_term(own))):
                    raise InputError(
                        f"The fit was weighted by `{option}`, so the noise of a new reading is not "
                        f"known. Give its {option}= (--{option}). A confidence interval, which is "
                        "for the mean, needs none."
                    )
                options = {option: own}
        return options

    def for_rows(
        self, options: Mapping[str, Any], same_rows: bool, known_noise: bool
    ) -> dict[str, Any]:
        """Per-row options for more data: those given, or the fit's own names, terms and scalars."""
        earlier = {
            o: v
            for o, v in self.options.items()
            if same_rows or not (is_grouping(o) or is_extra(o))
        }
        for option, value in earlier.items():
            needed = not option.startswith(("cluster", "time", "panel")) and (
                same_rows or option != "counts"
            )
            if value is None and needed and option not in options:
                raise InputError(
                    f"The fit was made with `{option}` for each row. Give {option}= here too."
                )
        options = {o: value for o, value in earlier.items() if value is not None} | dict(options)
        if ("sigma" in options) != ("sigma" in earlier) or (known_noise and "weights" in options):
            raise InputError(
                "Rows with known noise (`sigma`) and rows with estimated noise cannot be mixed. "
                "Use the same kind of weighting as the fit."
            )
        return options
