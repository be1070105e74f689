"""Sharing a known list of tasks among the threads."""

from collections.abc import Callable, Iterator, Sequence

from leastwise.support.threads import map_in_order


def run_each[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Each item's result in turn, so that large ones need not all be held. A lone item is not worth
    waking another thread for."""
    return (map_in_order if len(items) > 1 else map)(function, items)


def run_all[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """The result for each item."""
    return [*run_each(function, items)]
