"""Seeded regression problems of every shape, with the traits that have hidden faults before.

Dependences are exact: values are short binary fractions, and units are powers of two wherever a
rounded column could change the rank. So rational arithmetic gives the one right answer.
"""

import os
from typing import NamedTuple

import numpy as np
import pandas as pd

SENTINELS = (9999.0, 999999999.0, 99999999999.0)


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    counts: np.ndarray | None
    intercept: bool
    traits: tuple[str, ...]

    @property
    def loss(self):
        """The weight of each row in the objective."""
        given = [values for values in (self.weights, self.counts) if values is not None]
        return np.prod([np.ones(len(self.y)), *given], axis=0)


def _shape(random):
    kind = random.choice(["tall", "square", "short", "wide"], p=[0.55, 0.15, 0.1, 0.2])
    columns = int(random.integers(1, 11))
    if kind == "tall":
        return kind, columns + int(random.integers(3, 60)), columns
    if kind == "square":
        return kind, columns + int(random.integers(1, 3)), columns
    if kind == "short":
        return kind, int(random.integers(2, columns + 2)), columns + 1
    return kind, int(random.integers(2, 16)), int(random.integers(33, 44))


def _fractions(random, size):
    return np.round(random.normal(size=size) * 1024) / 1024


def _columns(random, kind, rows, earlier):
    """One or more new columns of a kind."""
    groups = random.integers(0, random.integers(2, 5), rows)
    if kind == "counts":
        return [random.poisson(random.choice([0.3, 1, 4]), rows).astype(float)]
    if kind == "dummies":
        return [(groups == level).astype(float) for level in range(random.integers(2), 4)]
    if kind == "group-level":
        return [_fractions(random, 4)[groups] for _ in range(random.integers(1, 5))]
    if kind == "constant":
        return [np.full(rows, random.choice([0.0, 1.0, 2.5]))]
    if kind == "dependent" and earlier:
        chosen = random.integers(len(earlier), size=random.integers(1, 4))
        return [sum(random.choice([-2, -1, 1, 1, 3]) * earlier[j] for j in chosen)]
    if kind == "near duplicate" and earlier:
        gap = 2.0 ** -random.integers(5, 26)
        return [earlier[random.integers(len(earlier))] + gap * random.integers(-8, 9, rows)]
    return [_fractions(random, rows)]


def _design(random, rows, columns):
    others = ["counts", "dummies", "group-level", "constant", "dependent", "near duplicate"]
    kinds = [kind for kind in others if random.random() < 0.3]
    if not kinds or random.random() < 0.7:
        kinds += ["normal", "normal"]
    made = []
    while len(made) < columns:
        made += _columns(random, random.choice(kinds), rows, made)
    return np.column_stack(made[:columns]), sorted(set(kinds))


def _weights(random, rows):
    decades = random.choice([0.5, 3, 8])
    weights = 10 ** random.uniform(-decades, decades, rows)
    if rows > 4 and random.random() < 0.3:
        weights[random.integers(rows)] = 0.0
    return weights, f"weights over {2 * decades:g} decades"


def draw(seed):
    """The problem that belongs to a seed."""
    random = np.random.default_rng([seed, 11])
    shape, rows, columns = _shape(random)
    X, traits = _design(random, rows, columns)
    noise = random.choice([0, 2.0**-20, 1, 1, 1, 64])
    y = X @ _fractions(random, columns) + 1 + noise * _fractions(random, rows)
    weights = counts = None
    if random.random() < 0.12:
        row, value = random.integers(rows), random.choice(SENTINELS)
        place = random.choice(["X", "one column", "y", "X and y"])
        if place == "one column":
            X[row, random.integers(columns)] = value
        if "X" in place:
            X[row] = value
        if "y" in place:
            y[row] = value
        traits.append(f"sentinel in {place}")
    if random.random() < 0.25:
        shifted = X + 2.0 ** random.integers(0, 31, columns) * (random.random(columns) < 0.5)
        kept = (shifted - shifted[0] == X - X[0]).all(axis=0)
        X, y = np.where(kept, shifted, X), y + 2.0 ** random.integers(0, 20)
        traits.append("offsets")
    if random.random() < 0.35:
        most = random.choice([4, 14, 30])
        X = X * 2.0 ** random.integers(-most, most + 1, columns)
        y = y * 2.0 ** random.integers(-most, most + 1)
        traits.append(f"units to 2^{most}")
    if random.random() < 0.3:
        weights, trait = _weights(random, rows)
        traits.append(trait)
    if random.random() < 0.1:
        counts = random.integers(1, 5, rows).astype(float)
        traits.append("repeated rows")
    return Problem(X, y, weights, counts, bool(random.random() < 0.8), (str(shape), *traits))


def seeds(default):
    """The seeds to try: LEASTWISE_DRAWS is a count, or `first:last`."""
    return range(*map(int, os.environ.get("LEASTWISE_DRAWS", str(default)).split(":")))


def firm_years():
    """Five firms over forty years, with gaps. It has no random numbers, so R can make it too."""
    i = np.arange(1, 201)
    year = (i - 1) % 40 + 1
    x, z = np.sin(i * i / 7) + np.cos(year / 3), np.cos(i * i / 11)
    y = x + np.sin(i * i / 5) + np.sin(year / 2)
    return pd.DataFrame({"firm": (i + 39) // 40, "year": year, "x": x, "z": z, "y": y})[i % 13 > 0]
