"""Two-stage least squares, from useless instruments to strong ones. F is the first stage's mean, and ρ
the correlation of the two stages' noise. Widths are over those of the t interval, which R gives."""

from functools import partial

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.coverage.harness import Design


def draw(random, f, rho, instruments=1, endogenous=1, rows=400, unequal=False, clusters=0):
    """The true coefficients are zero. With clusters, instruments and noise are half the cluster's."""
    groups = np.arange(rows) % (clusters or rows)

    def normal(columns):
        shared = random.normal(size=(groups.max() + 1, columns))[groups]
        return (shared + random.normal(size=(rows, columns))) / np.sqrt(2)

    Z, x, noise = normal(instruments), random.normal(size=rows), normal(1 + endogenous)
    inflation = 1 + (rows / clusters - 1) / 4 if clusters else 1.0
    if unequal:
        noise, inflation = noise * np.abs(Z[:, :1]), inflation * (1 + 2 / instruments)
    # Each endogenous term has instruments of its own.
    owners = np.arange(instruments)[:, None] % endogenous == np.arange(endogenous)
    D = Z @ owners * np.sqrt((f - 1) * inflation / rows) + x[:, None] + noise[:, 1:]
    y = rho * noise[:, 1:].sum(axis=1) / np.sqrt(endogenous) + np.sqrt(1 - rho**2) * noise[:, 0]
    columns = {f"{stem}{j}": v for stem, M in (("z", Z), ("d", D)) for j, v in enumerate(M.T)}
    return pd.DataFrame(columns | {"x": x, "y": y, "g": groups})


def formula(instruments=1, endogenous=1, **_):
    sums = (
        " + ".join(f"{s}{j}" for j in range(n)) for s, n in (("d", endogenous), ("z", instruments))
    )
    return "y ~ x | {} ~ {}".format(*sums)


def interval(data, text, term, **options):
    found = lw.iv(text, data, **options).confidence_set(term)
    return (found[0][0], found[-1][1]) if found else (np.nan, np.nan)


def by_t(data, text, term, **options):
    fit = lw.iv(text, data, **options)
    return lw.Fit.confint(fit)[fit.names.index(term)]


def design(name, term="d0", benign=False, **shape):
    text, options, in_r = formula(**shape), {}, "'iid'"
    if shape.get("unequal"):
        options, in_r = {"cov_type": "hc3"}, "'hetero'"
    if shape.get("clusters"):
        options, in_r = {"cluster": "g"}, "~g"
    row = term if term == "x" else f"fit_{term}"
    return Design(
        f"iv, F {shape['f']}, ρ {shape['rho']}{name}",
        partial(draw, **shape),
        partial(interval, text=text, term=term, **options),
        r=f"unlist(confint(fixest::feols({text}, d, vcov = {in_r}, nthreads = 1))['{row}', ])",
        textbook=partial(by_t, text=text, term=term, **options) if benign else None,
    )


DESIGNS = [
    design("", f=3, rho=0.95),
    design(", an exogenous term", term="x", f=3, rho=0.95),
    design(", 10 instruments", f=10, rho=0.9, instruments=10),
    design(", two endogenous terms", f=3, rho=0.9, instruments=4, endogenous=2),
    design(", unequal noise", f=3, rho=0.9, instruments=3, unequal=True),
    design(", 20 instruments, unequal noise", f=3, rho=0.9, instruments=20, unequal=True),
    design(", 30 clusters", f=3, rho=0.9, instruments=3, clusters=30),
    design("", f=150, rho=0.95, benign=True),
    design("", f=30, rho=0.3, benign=True),
]
