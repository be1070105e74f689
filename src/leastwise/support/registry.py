"""The estimators that exist. The package's names, the shell and saved models all read this."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from leastwise.support.arguments import Option


class Estimator(NamedTuple):
    """What is known of an estimator before its module is loaded."""

    name: str  # Of its public call and its shell command.
    load: Callable[[], Callable[..., Any]]  # Imports the public call, and returns it.
    summary: str
    example: str  # Its command's arguments, for --help.
    options: Sequence[Option | str] = ()  # Its own, or by name those that the shell shares.
    plots: Sequence[str] = ()  # The kinds of its own figures.
    # Turns the shell's options into the call's, where they are not the same.
    translate: Callable[[dict[str, Any]], dict[str, Any]] = dict
    # Imports the specs that the call itself imports only when an option asks for them.
    variants: Callable[[], object] = tuple


ESTIMATORS: dict[str, Estimator] = {}


def register(name: str, load: Callable[[], Callable[..., Any]], **details: Any) -> None:
    """Add an estimator. The arguments are the fields of `Estimator`."""
    if name in ESTIMATORS:
        raise ValueError(f"There is already an estimator named {name!r}.")
    ESTIMATORS[name] = Estimator(name, load, **details)


def load_all() -> None:
    """Import every estimator, so that all the subclasses of `Spec` exist."""
    for estimator in ESTIMATORS.values():
        estimator.load()
        estimator.variants()
