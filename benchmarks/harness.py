"""Timing leastwise and its peers in turn, and checking every answer."""

import subprocess
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

CASES: dict[str, tuple[float, Callable]] = {}

_ROUNDS, _SECONDS_EACH, _SHORTEST_SAMPLE = 5, 2.0, 0.02
_SECONDS_ONCE = 6.0  # A peer that takes longer than this is run only once.
# So is one that is this many times slower than another, unless its imports could explain that.
_FAR_BEHIND, _SECONDS_TO_WARM = 5, 3.0
# Idle BLAS and OpenMP threads spin for a while, and would slow whoever is timed next.
SETTLE = 0.25


@dataclass
class Race:
    """Contenders that each return an answer, and how many digits of an answer are right."""

    ours: Callable
    peers: dict[str, Callable]
    digits: Callable
    needed: float = 12  # Of us.
    needed_of_peers: float = 5
    notes: list[str] = field(default_factory=list)
    rounds_of_peers: int = _ROUNDS  # Fewer for peers that are slow to start.


@dataclass
class SelfTimed:
    """The answer of a peer in another process, with the seconds that it measured itself."""

    answer: object
    seconds: float


def case(name, target, *arguments):
    """Register a function that builds a `Race`, with the speed-up that is aimed for."""

    def register(build):
        CASES[name] = target, lambda: build(*arguments)
        return build

    return register


def against(reference):
    """A check of answers against a reference, relative to its typical size."""
    reference = np.ravel(reference)
    size = np.maximum(np.abs(reference), np.sqrt(np.mean(reference**2)))
    return lambda answer: -np.log10(np.max(np.abs(np.ravel(answer) - reference) / size) + 1e-16)


def _sample(function):
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < _SHORTEST_SAMPLE:
        answer, calls = function(), calls + 1
    if isinstance(answer, SelfTimed):
        return answer.answer, answer.seconds
    return answer, (time.perf_counter() - start) / calls


def best_time(function):
    """The best time and the answer, from as many calls as fit in a moment."""
    best, spent, calls = np.inf, 0.0, 0
    while spent < 0.06 or (calls < 3 and spent < 1):
        start = time.perf_counter()
        answer = function()
        if isinstance(answer, SelfTimed):
            return answer.seconds, answer.answer
        took = time.perf_counter() - start
        # A first call may spend the whole moment on loading code, so it counts only if it is long.
        spent += took if calls or took > 1 else 0.0
        best, calls = min(best, took), calls + 1
    return best, answer


def _right_peers(times, digits, race):
    """The best time of each peer whose answer is right."""
    right = [who for who in times if who != "leastwise" and digits[who] >= race.needed_of_peers]
    return {who: min(times[who]) for who in right}


def _slowest_worth_repeating(right_peers):
    nearest = min(right_peers.values(), default=np.inf)
    return min(max(_FAR_BEHIND * nearest, _SECONDS_TO_WARM), _SECONDS_ONCE)


def _duration(seconds):
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.4g} ms"


def run_case(name):
    """Print one case. Returns whether our answer was right."""
    target, build = CASES[name]
    race = build()
    contenders, times, digits = {"leastwise": race.ours, **race.peers}, {}, {}
    for turn in range(_ROUNDS):
        limit = _slowest_worth_repeating(_right_peers(times, digits, race))
        for who, function in list(contenders.items()):
            is_slow = min(times.get(who, [0])) > limit
            if who != "leastwise" and (is_slow or turn >= race.rounds_of_peers):
                continue
            # A first call may compile, so it does not count against the allowance.
            if sum(times.get(who, [])[1:]) < _SECONDS_EACH:
                time.sleep(SETTLE)
                try:
                    answer, seconds = _sample(function)
                except (ImportError, FileNotFoundError) as error:
                    race.notes.append(f"{who} skipped: {error}")
                    del contenders[who]
                    continue
                except subprocess.CalledProcessError:
                    if who == "leastwise":
                        raise
                    race.notes.append(f"{who} failed in one round")  # quantreg's sampling can.
                    continue
                times.setdefault(who, []).append(seconds)
                digits[who] = race.digits(answer)
    tracemalloc.start()
    race.ours()
    memory = tracemalloc.get_traced_memory()[1]
    best = {who: min(samples) for who, samples in times.items()}
    if right := _right_peers(times, digits, race):
        fastest = min(right, key=best.get)
        ratio = best[fastest] / best["leastwise"]
        verdict = "met" if ratio >= target else "MISSED"
        print(f"{name}: {ratio:.3g}x {fastest} (target {target:g}x, {verdict})")
    else:
        print(f"{name}: no peer to compare with")
    for who, seconds in best.items():
        extra = f", {memory / 1e6:.0f} MB allocated" if who == "leastwise" else ""
        print(f"    {who:24}{_duration(seconds):>12}  {digits[who]:5.1f} digits{extra}")
    for note in race.notes:
        print(f"    {note}")
    return digits["leastwise"] >= race.needed
