"""A view that many passes read changes rows in memory once, and leaves its source as it was."""

from dataclasses import replace
from operator import add

import numpy as np
import pytest

from leastwise.data.sources import MemorySource, array_design, kept_view
from leastwise.rows.block import Block, Pass
from leastwise.rows.views import OneBlock

ROWS = np.arange(32.0).reshape(16, 2)
SCHEMA = array_design((), ROWS.dtype, (), None, True).schema


def cut(start, stop):
    return Block([ROWS[start:stop]], stop - start, start)


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        (MemorySource(SCHEMA, cut, [(0, 8), (8, 16)], keep=True), [0, 8]),
        (OneBlock(SCHEMA, cut(0, 16)), [0, 0, 0]),
    ],
    ids=["in memory", "any other source"],
)
def test_every_pass_sees_the_change(source, changes):
    starts = []

    def with_sums(block):
        starts.append(block.start)
        return replace(block, extras={"sums": block.pieces[0].sum(axis=1)})

    view = kept_view(source, with_sums)
    for _ in range(3):
        assert view.run(Pass(lambda block: block.extras["sums"].sum(), add)) == ROWS.sum()
    assert sorted(starts) == changes
    assert not source.run(Pass(lambda block: list(block.extras), add))
