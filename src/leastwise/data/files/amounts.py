"""Numbers that each carry a unit: `2%`, `$2,000`, `3,50 €`, `5 kg`."""

import re

import polars as pl

from leastwise.data.files.looks import NUMBER, is_flag, is_unit

_CURRENCY = re.compile(
    r"[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|kr\.?|zł"
)
_SIGNS = ("$", "£", "¥", "₹")  # Where these lead, a comma marks thousands.
_PARTS = (
    rf"^(?<open>\()?(?<sign>[-+])?(?<before>{_CURRENCY.pattern})?\s*(?<inner>[-+(])?"
    rf"(?<number>{NUMBER}|-)\s*(?<after>[^\s0-9.,()+-][^()]{{0,15}})?(?<close>\))?$"
)
_LOSS = rf"^(?:\(({NUMBER})\)|({NUMBER})-)$"
_NUMBERED_ITEM = r"^\([0-9]{1,2}\)$"
_SHORT_UNITS = frozenset("smghdLVW")  # Other lone letters are as often part of a code.
_DECADE = r"^(1[89]|20)[0-9]0s$"  # 1990s is a label, and no number of seconds.
_SCALES = ("k", "M", "B", "bn", "mn")  # 5k is five thousand, and not five of a unit.


def is_money(unit: str) -> bool:
    """Whether a unit is a currency."""
    return bool(_CURRENCY.fullmatch(unit))


def _parts(values: pl.Series) -> pl.DataFrame:
    parts = values.str.extract_groups(_PARTS).struct.unnest()
    return parts.with_columns(
        unit=pl.concat_str("before", "after", separator=" ", ignore_nulls=True)
    )


def shared_unit(values: pl.Series, surely_amounts: bool) -> str:
    """The unit that most values have, if any. Labels such as `1A, 2A` have none, unless other signs
    show that these are `surely_amounts`."""
    units = _parts(values)["unit"]
    units = units.filter(units != "")
    unit = str(units.mode().min())
    if 2 * (units == unit).sum() < len(values) or values.str.contains(_DECADE).all():
        return ""
    if unit == "%" or is_money(unit):
        return unit
    if surely_amounts:
        return unit if is_unit(unit) or (unit.isalpha() and unit not in _SCALES) else ""
    is_set_off = len(unit) > 1 or unit in _SHORT_UNITS or values.str.contains(r"\s").any()
    # Beside `placebo`, 10mg and 20mg are the arms of a trial. Beside `<LOD`, they are measurements.
    words = values.filter(~values.str.contains("[0-9]")).unique()
    are_levels = not all(map(is_flag, words))
    is_shared = units.n_unique() == 1 and is_set_off and is_unit(unit)
    return unit if is_shared and not are_levels else ""


def without_unit(values: pl.Series, unit: str) -> pl.Series:
    """The numbers as text. One with another unit, or with none unless it is zero, is null."""
    column, accounts = pl.col, is_money(unit)
    bracketed = column("open").is_not_null() | column("inner").eq_missing("(")
    signs = pl.concat_str("sign", "inner", ignore_nulls=True)
    is_dash = column("number") == "-"  # Accounts write zero as a dash, and a loss in brackets.
    is_zero = (column("unit") == "") & column("number").str.contains("^[0.,]+$")
    valid = (
        ((column("unit") == unit) | is_zero)
        & (bracketed == column("close").is_not_null())
        & (signs.str.len_chars() + column("open").is_not_null() <= 1)
        & (~(bracketed | is_dash) | accounts)
    )
    sign = pl.when(bracketed | (signs == "-")).then(pl.lit("-")).otherwise(pl.lit(""))
    number = pl.when(is_dash).then(pl.lit("0")).otherwise(sign + column("number"))
    return _parts(values).select(pl.when(valid).then(number)).to_series()


def has_bracketed_negatives(values: pl.Series) -> bool:
    """Whether some numbers are written `(5)` or `5-`, as accounts do, and none has a leading minus."""
    if values.str.contains(_NUMBERED_ITEM).all():
        return False
    return values.str.contains(_LOSS).any() and not values.str.starts_with("-").any()


def with_leading_minus(values: pl.Series) -> pl.Series:
    """`-5` for `(5)` and `5-`."""
    return values.str.replace(_LOSS, "-${1}${2}")


def money_marks(values: pl.Series, unit: str, shared: str | None) -> tuple[str | None, str | None]:
    """What is certain of the decimal mark of money that does not show it, and what is likely."""
    if shared == ",":
        return shared, shared
    if unit.endswith(_SIGNS) and not values.str.contains(r"^[-+(]?[0-9]").any():
        return "." if values.str.contains(",").any() else None, shared
    return None, None  # `2.000 €` may be two thousand, whatever separates the fields.


def hundredths(plain: pl.Series) -> pl.Series:
    """Percentages as fractions. Moving the point in the text, unlike dividing, rounds only once."""
    moved = (plain + "e-2").cast(pl.Float64, strict=False)
    return moved.fill_null(plain.cast(pl.Float64, strict=False) / 100)
