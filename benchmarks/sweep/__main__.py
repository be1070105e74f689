"""Timing the sweep's calls, and printing a line for each."""

import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from functools import partial
from itertools import product

import numpy as np

from benchmarks.harness import SETTLE, against, best_time
from benchmarks.sweep.calls import ANY_SHAPE, MOST_COLUMNS, TALL
from benchmarks.sweep.inputs import interfaces, problem

_DEFAULTS = "1e2,1e4,1e6", "1,7,33,150,600", ",".join(ANY_SHAPE | TALL)
# Past this many cells, peers that make several copies of X would not fit in 24 GB.
_MOST_CELLS = 1.6e8
_RIGHT_DIGITS = 5


def fastest_peer(peers, answer):
    """The time of the fastest peer that agrees with `answer`, or NaN."""
    times = []
    for peer in peers:
        try:
            took, found = best_time(peer)
        except ImportError, FileNotFoundError, subprocess.CalledProcessError:
            continue
        if answer is None or against(answer)(found) >= _RIGHT_DIGITS:
            times.append(took)
        time.sleep(SETTLE)
    return min(times, default=np.nan)


def sweep(rows, columns, correlated, names, folder):
    X, y = problem(rows, columns, correlated)
    builders = ANY_SHAPE | (TALL if rows > 2 * columns else {})
    names = [name for name in names if columns <= MOST_COLUMNS.get(name, columns)]
    calls = {name: builders[name](X, y) for name in names if name in builders}
    ours, charges = defaultdict(dict), {"sklearn": 0}
    for how, given, charges[how] in interfaces(X, y, folder):
        time.sleep(SETTLE)
        for name, call in calls.items():
            if function := call.prepare(*given):
                ours[name][how] = best_time(function)[0]
    for name, call in calls.items():
        times, answer = ours[name], None
        if call.wrapper is not None:
            times["sklearn"], fitted = best_time(partial(call.wrapper.fit, X, y))
            answer = fitted.coef_ if call.checked else None
        peer = fastest_peer(call.peers, answer)
        ratios = {how: (peer + charges[how]) / took for how, took in times.items()}
        if call.wrapper_peers:
            ratios["sklearn"] = fastest_peer(call.wrapper_peers, answer) / times["sklearn"]
        cells = ", ".join(f"{how} {ratio:.2f}" for how, ratio in ratios.items())
        label = f"{rows:.0e} x {columns} {'correlated' if correlated else 'noise'} {name}"
        verdict = "  LOSES" if min(ratios.values()) < 1 else ""
        both = f"{times['C'] * 1e3:8.3g} ms against {peer * 1e3:8.3g}"
        print(f"{label:38}{both} | {cells}{verdict}", flush=True)


def main(words):
    warnings.simplefilter("ignore")
    *sizes, names = (word.split(",") for word in (*words, *_DEFAULTS[len(words) :]))
    counts, widths = ([int(float(word)) for word in own] for own in sizes)
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns, correlated in product(counts, widths, (False, True)):
            if rows * columns <= _MOST_CELLS:
                sweep(rows, columns, correlated, names, folder)


if __name__ == "__main__":
    main(sys.argv[1:])
