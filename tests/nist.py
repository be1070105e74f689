"""The NIST Statistical Reference Datasets for linear least squares."""

import re

import numpy as np

DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": 1}
DEGREES |= {f"Wampler{n}": 5 for n in range(1, 6)}


def read(folder, name):
    """X, y, whether there is an intercept, and the certified coefficients and standard errors."""
    lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
    certified = [line.split()[1:] for line in lines[30:60] if re.match(r"\s*B\d+ ", line)]
    data = np.loadtxt(lines[60:])
    X = np.hstack([data[:, 1:] ** power for power in range(1, DEGREES[name] + 1)])
    return X, data[:, 0], not name.startswith("NoInt"), *np.array(certified, float).T


def digits(values, certified):
    """The fewest correct digits, of the 15 that are certified."""
    errors = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(errors.max(), 1e-15))
