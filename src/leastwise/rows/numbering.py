"""Rows that know their place in the data, whichever group or window they end up in."""

from dataclasses import replace

import numpy as np

from leastwise.rows.block import Block, Source
from leastwise.rows.views import View

PLACE = "row"  # The grouping that holds each row's place.


def _numbered(block: Block) -> Block:
    places = block.start + np.arange(block.rows)
    return replace(block, groupings={**block.groupings, PLACE: places})


def numbered(source: Source) -> Source:
    """The same rows, with their places among their groupings."""
    return View(source, _numbered)
