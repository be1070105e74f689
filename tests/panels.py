"""Panels for the tests of fixed effects, and the regression on their dummies."""

import numpy as np
import pandas as pd


def panel(seed=0, rows=400):
    """Firms of uneven size, some of one row, within states. `worker` crosses them at random."""
    random = np.random.default_rng(seed)
    sizes = {"firm": rows // 4, "year": 6, "worker": 25}
    data = pd.DataFrame({name: random.integers(size, size=rows) for name, size in sizes.items()})
    x, z, t, noise = random.normal(size=(4, rows))
    data = data.assign(x=x + np.sin(data.firm), z=z, t=t, state=data.firm % 7)
    data["w"], data["n"] = random.uniform(0.2, 3, rows), random.integers(1, 4, rows)
    return data.assign(
        y=data.x - 2 * z + np.cos(data.firm) + data.year / 2 + noise * (1 + data.state / 5),
        name="firm " + data.firm.astype(str),
    )


def movers(workers, firms, share=0.03, years=5, seed=0):
    """Workers who seldom change firm, and then only to a neighbour, so that firms form chains."""
    random = np.random.default_rng(seed)
    steps = (random.random((workers, years)) < share) * random.choice([-1, 1], (workers, years))
    firm = (random.integers(firms, size=(workers, 1)) + steps.cumsum(axis=1)).ravel() % firms
    worker, year = np.divmod(np.arange(workers * years), years)
    x, noise = random.normal(size=(2, len(firm)))
    data = pd.DataFrame({"worker": worker, "firm": firm, "year": year, "x": x + firm / 10})
    return data.assign(y=data.x + np.sin(worker) + firm / 5 + noise)


def dummies(data, effects):
    """The columns that the part of a formula after its bar stands for."""
    columns = []
    for term in effects.split(" + "):
        labels, _, slopes = term.removesuffix("]").partition("[")
        codes = data.groupby(labels.split(":")).ngroup().to_numpy()
        plain = np.eye(codes.max() + 1)[codes]
        columns += [plain, *(plain * data[[s]].to_numpy() for s in slopes.split(", ") if s)]
    return np.hstack(columns)


def without_singletons(data, effects):
    keys = [term.partition("[")[0].split(":") for term in effects.split(" + ")]
    while not (shared := np.all([data.duplicated(k, keep=False) for k in keys], axis=0)).all():
        data = data[shared]
    return data


def dummy_regression(data, terms, effects, weights=None):
    """Its slopes, fitted values and rank."""
    design = np.c_[data[terms], dummies(data, effects)]
    roots = np.ones(len(data)) if weights is None else np.sqrt(data[weights].to_numpy())
    coef, _, rank, _ = np.linalg.lstsq(design * roots[:, None], data.y * roots, rcond=1e-11)
    return coef[: len(terms)], design @ coef, rank
