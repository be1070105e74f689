"""Clustered errors: the scores of a cluster's rows are summed before they are squared.

With several groupings, rows that share any of them may be correlated. Their covariances are added,
and those of their crossings are taken away, so that each pair of rows counts once.
"""

import math
from typing import Any

import numpy as np
from scipy.linalg import bandwidth, lapack, orth

from leastwise.covariance.groups import ByWay, GroupSums, Way, cluster_scores
from leastwise.covariance.jackknife import Stretched, TooLarge, stretched
from leastwise.covariance.scoring import Scoring, identity, triangles
from leastwise.kernels.arrays import Floats
from leastwise.linalg.conditioning import invert_triangle
from leastwise.linalg.staircase import sparing_product
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, Note, counted
lazy from leastwise.covariance.crossing import is_exact, stretched_within
lazy from leastwise.covariance.joined import crossing_of

_POWERS = {"cr2": 0.5, "cr3": 1.0, "cluster": 1.0}
_ONLY_ROUNDING = 1e-12  # A negative variance that is this share of the largest needs no note.
_NAMES = {"cr1": "CR1", "cr2": "CR2", "cr3": "adjusted jackknife", "cluster": "adjusted jackknife"}
# Below this, tests by CR1 are known to reject too often.
_FEW_CLUSTERS = 30
_COLLINEAR = 1e-10  # Dummies may repeat each other, and then only rounding parts them.
_SAME_DIRECTION = 1e-7  # Two groupings may decide the same one, up to rounding.
_APPROXIMATE = (
    "The leverage of the effects that cross the clusters is approximated, as they are large."
)


type _Fields = dict[str, Any]  # Of an `Uncertainty`.


def _middle(scores: Floats) -> Floats:
    return triangles(scores.mT)


def _inverted(root: Floats) -> Floats:
    """The pseudo-inverse, which for a triangle needs no SVD."""
    is_triangle = len(root) == root.shape[1] > 0 and not bandwidth(root)[0]
    inverse = invert_triangle(root) if is_triangle else None
    return np.linalg.pinv(root, rtol=0) if inverse is None else inverse


def _nested(middle: Floats, bread: Uncertainty) -> set[int]:
    """If every cluster has a level of its own, the columns whose scores vanish in every cluster."""
    root, _, reach, _ = bread.inverse
    if bread.level_root and max(map(abs, middle[:, 0, 0].tolist())) > bread.resolution:
        return set()
    columns = sparing_product(middle[:, :, 1:], _inverted(root))
    vanishing = (np.abs(columns).max(axis=(0, 1)) <= bread.resolution) & (reach > 0)
    return set(np.flatnonzero(vanishing).tolist())


def _combined(middles: list[Floats], ways: list[Way], floored: bool) -> tuple[Floats, bool]:
    """The middle for all groupings, and whether some direction's variance was negative.

    Such a direction gets the largest variance that one grouping gives it. If `floored`, no direction
    gets less than that. Directions are those of the whitened terms, so units play no part.
    """
    if len(ways) == 1:
        return middles[0], False
    squares = [middle.mT @ middle for middle in middles]
    signed = sum((-1) ** (len(way) + 1) * own for way, own in zip(ways, squares, strict=True))
    values, axes = np.linalg.eigh(signed)
    single = [
        np.square(middle @ axes).sum(axis=1)
        for way, middle in zip(ways, middles, strict=True)
        if len(way) == 1
    ]
    floor = np.max(single, axis=0)
    negative = values < -_ONLY_ROUNDING * values.max(axis=1, keepdims=True)
    values = np.maximum(values, floor) if floored else np.where(values < 0, floor, values)
    return np.sqrt(values)[:, :, None] * axes.mT, bool(negative.any())


def _parted(middles: list[Floats], nested: set[int], bread: Uncertainty) -> list[Floats]:
    """The middles without covariance between the nested dummies and what is left of the other terms.

    The dummies' variances are often negative. Mended apart, they leave the other terms with the
    errors that they would have if the dummies were absorbed.
    """
    dummies = _inverted(bread.inverse.root)[:, sorted(nested)]
    onto = np.pad(dummies @ np.linalg.pinv(dummies, rtol=_COLLINEAR), (1, 0))
    onto[0, 0] = 1.0
    return [np.hstack([middle @ onto, middle - middle @ onto]) for middle in middles]


def cr1_factor(clusters: int, n: int, used: int) -> float:
    """What Stata and fixest multiply the errors by, if the terms have `used` so many of `n` rows."""
    return math.sqrt(clusters / (clusters - 1) * (n - 1) / (n - used)) if n > used else math.nan


def cr1_notes(clusters: int) -> list[Note]:
    """What to say of CR1 with so many clusters."""
    text = f"There are few clusters ({clusters}), so tests may reject too often."
    return [Note(text)] if clusters < _FEW_CLUSTERS else []


def too_large(kind: str, rank: int) -> Note:
    """The note that CR1 stands in for the default. Raises if another `kind` was asked for."""
    cause = f"{counted(rank, 'term')} are too many to leave out each of these clusters"
    if kind != "cluster":
        raise InputError(f"{cause}. Use cov_type='cr1', or fewer terms.") from None
    return Note(f"{cause}, so errors are CR1, which can be too small.", warns=True)


def as_clustered(bread: Uncertainty, kind: str, counts: list[int], **fields: Any) -> Uncertainty:
    """The errors with the label, and the degrees of freedom, of so many clusters in each grouping."""
    described = " and ".join([f"{count:,}" for count in counts])
    label = f"clustered ({_NAMES[kind]}), {described} clusters"
    return bread._replace(df=min(counts) - 1, label=label, clusters=tuple(counts), **fields)


def _plain(
    bread: Uncertainty, ways: list[Way], groups: list[GroupSums], n: int, rank: int, dummies: Any
) -> tuple[_Fields, bool]:
    """CR1, with the factors of Stata and fixest."""
    middles = [_middle(own.sums) for own in groups]
    nested: set[int] = set()
    for way, middle in zip(ways, middles, strict=True):
        if len(way) == 1:
            nested |= _nested(middle, bread)
    # Levels within clusters cost no degrees of freedom, but for the one that they share.
    used = rank - len(nested)
    if dummies is not None:
        used = rank - max(dummies.nested_rank - 1, 0)
    elif nested and not bread.level_root:
        used += 1
    middle, repaired = _combined(middles, ways, floored=False)
    if repaired and nested:
        middle, _ = _combined(_parted(middles, nested, bread), ways, floored=False)
    count = min(len(own.labels) for own in groups)
    return {"middle": middle * cr1_factor(count, n, used)}, repaired


def _each_stretched(
    scoring: Scoring, source: Source, groups: ByWay, power: float, n: int
) -> tuple[list[Stretched], list[Note]]:
    if (dummies := absorbed_by(source).dummies) is None:
        return [stretched(source, scoring, *pair, power) for pair in groups.items()], []
    pairs = [(crossing_of(dummies, way), own) for way, own in groups.items()]
    found = [stretched_within(source, scoring, *pair, power, n) for pair in pairs]
    return found, [] if all(is_exact(*pair) for pair in pairs) else [Note(_APPROXIMATE)]


def _unbiased_middles(found: list[Stretched], blind: Floats) -> list[Floats]:
    """The middles of several groupings, each scaled for its bias.

    A direction that one cluster decides has no variance to mend. Left in, a dummy for each cluster
    would mix with the other terms, and give them other errors than absorbing does.
    """
    whole, middles = identity(len(found[0].bias)), []
    decided = orth(blind.T, _SAME_DIRECTION) if len(blind) else blind.T
    seen = whole - decided @ decided.T
    for own in found:
        values, axes = np.linalg.eigh(whole + seen @ (own.bias - whole) @ seen)
        middles.append(_middle(own.scores) @ (seen @ (axes / np.sqrt(values)) @ axes.T))
    return middles


def _adjusted(ways: list[Way], found: list[Stretched], power: float) -> tuple[_Fields, bool]:
    """CR2 or the jackknife, with the clusters' leverages for their degrees of freedom."""
    if len(ways) == 1:  # Each contrast is then scaled exactly.
        ((scores, mean, degrees, blind),) = found
        biased = power == 1 or (mean != identity(len(mean))).any()
        bias = np.ascontiguousarray(lapack.dpotrf(mean)[0]) if biased else None
        middle, repaired, single = _middle(scores), False, [degrees]
    else:
        blind, bias = np.concatenate([own.blind for own in found]), None
        middle, repaired = _combined(_unbiased_middles(found, blind), ways, floored=power == 1)
        single = [own.degrees for way, own in zip(ways, found, strict=True) if len(way) == 1]
    unknown = blind if len(blind) else None
    return {"middle": middle, "bias": bias, "leverages": (*single,), "blind": unknown}, repaired


def clustered(
    scoring: Scoring, kind: str, source: Source, n: int, rank: int
) -> tuple[Uncertainty, list[Note]]:
    """`kind` is "cr1", "cr2" or "cr3", or "cluster" for the best that the data's size allows."""
    found = cluster_scores(source, scoring, as_fitted=True)
    notes: list[Note] = []
    ways, groups = list(found), list(found.values())
    counts = [len(own.labels) for way, own in found.items() if len(way) == 1]
    if min(counts) < 2:
        raise InputError(
            "`cluster` has one value in the rows used, and clustered errors need at least two. "
            "Cluster by a finer grouping."
        )
    bread = scoring.bread
    if kind != "cr1":
        try:
            each, notes = _each_stretched(scoring, source, found, _POWERS[kind], n)
            fields, repaired = _adjusted(ways, each, _POWERS[kind])
        except TooLarge:
            kind, notes = "cr1", [too_large(kind, rank)]
    if kind == "cr1":
        fields, repaired = _plain(bread, ways, groups, n, rank, absorbed_by(source).dummies)
        notes += cr1_notes(min(counts))
    if repaired:
        text = (
            "The groupings gave a negative variance, so that direction has the larger of their own."
        )
        notes.append(Note(text))
    return as_clustered(bread, kind, counts, **fields), notes
