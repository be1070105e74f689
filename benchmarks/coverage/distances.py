"""How many new samples stay under the limits of T² and Q. These are no intervals, so they have a
table of their own: `python -m benchmarks.coverage.distances`."""

import numpy as np

import leastwise as lw

DESIGNS = []  # None for the table of intervals.
# Rows, channels, substances in the mixture, components fitted, and the noise in each channel.
MIXTURES = [
    (30, 200, 3, 3, 0.02),
    (60, 400, 4, 8, 0.02),
    (100, 100, 4, 10, 0.02),
    (100, 100, 6, 3, 0.02),
    (20, 8, 2, 2, 0.1),
    (500, 30, 4, 4, 0.1),
]
_NEW = 1000


def mixture(random, rows, channels, substances, noise):
    """Spectra of overlapping bands, and the amount of the first substance."""
    centres = np.linspace(0.2, 0.8, substances)[:, None]
    bands = np.exp(-(((np.linspace(0, 1, channels) - centres) / 0.12) ** 2))
    amounts = random.normal(size=(rows, substances))
    X = amounts @ bands + noise * random.normal(size=(rows, channels))
    return X, amounts[:, 0] + 0.05 * random.normal(size=rows)


def coverage(call, design, draws, level=0.95):
    """The shares of new samples under the limits of T² and of Q."""
    rows, channels, substances, k, noise = design
    random, shares = np.random.default_rng(0), []
    for _ in range(draws):
        X, y = mixture(random, rows + _NEW, channels, substances, noise)
        found = call(X[:rows], y[:rows], k=k).distances(X[rows:], level)
        shares.append([(found.t2 <= found.t2_limit).mean(), (found.q <= found.q_limit).mean()])
    return np.mean(shares, axis=0)


def main(draws=15):
    print("| rows | channels | substances | k | PCR, T² | PCR, Q | PLS, T² | PLS, Q |")
    print("|--:" * 8 + "|")
    for design in MIXTURES:
        shares = np.ravel([coverage(call, design, draws) for call in (lw.pcr, lw.pls)])
        print("|", " | ".join([*map(str, design[:4]), *(f"{share:.2f}" for share in shares)]), "|")


if __name__ == "__main__":
    main()
