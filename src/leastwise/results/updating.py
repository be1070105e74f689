"""More rows for a fit: opened as the earlier ones were and, if wanted, solved only later."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, cast

from leastwise.data.accepted import Data
from leastwise.data.opening import Encoder, open_with
from leastwise.data.rowoptions import recalled
from leastwise.linalg.stack import Stack
from leastwise.results.pickling import packed, unpacked
from leastwise.results.ranges import ranges_of
from leastwise.results.solution import Solution, Spec
from leastwise.results.statistics import Statistics
from leastwise.results.usage import Usage
from leastwise.rows.block import Block, Source
from leastwise.rows.moments import Moments
from leastwise.rows.views import OneBlock
from leastwise.support.threads import serial_blas


def open_more(
    model: Statistics | Unsolved, data: Data, y: Data | None, given: Mapping[str, Any]
) -> tuple[Source, Usage]:
    """The new rows, and the usage of a fit that has them too."""
    encoder, usage = model.encoder, model.usage
    options = usage.for_rows(given, same_rows=False, known_noise=model.spec.known_noise)
    remarks = usage.remarks.copy()
    source = open_with(encoder, data, y, options, usage.missing, responses=True, remarks=remarks)
    return source, usage._replace(options=recalled(options, usage.options), remarks=remarks)


class _Earlier(NamedTuple):
    """All that `Spec.update` reads of a solution."""

    moments: Moments
    details: Mapping[str, Any]


class Unsolved(NamedTuple):
    """A model that takes batches of rows, so that a run of them costs one solve."""

    encoder: Encoder
    spec: Spec
    usage: Usage
    stack: Stack
    chosen: Mapping[str, Any] = {}  # The details of an earlier fit, whose α or k stands.

    @staticmethod
    def like(fit: Statistics, stack: Stack) -> Unsolved:
        """The model of a fit, with the rows of a stack."""
        details = fit.solution.details
        chosen = {name: value for name, value in details.items() if not isinstance(value, partial)}
        return Unsolved(fit.encoder, fit.spec, fit.usage, stack, chosen)

    def plus(self, data: Data, y: Data | None, options: Mapping[str, Any]) -> Unsolved:
        """The model with these rows too. They are checked now."""
        source, usage = open_more(self, data, y, options)
        with serial_blas:
            stack = self.stack.plus(source)
        return self._replace(usage=usage, stack=stack)

    def solved(self) -> Any:
        """The fit of all the rows so far."""
        with serial_blas:
            moments = self.stack.whole()
            # A solve may correct the leftover in place.
            earlier = _Earlier(moments._replace(leftover=moments.leftover.copy()), self.chosen)
            nothing = OneBlock(self.encoder.schema, Block((), 0))
            solution = self.spec.update(cast(Solution, earlier), nothing)
        usage = self.usage._replace(ranges=ranges_of(self.encoder, nothing, solution))
        return self.spec.result(self.encoder, self.spec, solution, usage)

    def __reduce__(self) -> tuple[Any, ...]:
        with serial_blas:
            large = packed((self.stack.whole(), self.chosen))
        return _unpickled, (self.encoder, self.spec, self.usage, large)


def _unpickled(encoder: Encoder, spec: Spec, usage: Usage, large: bytes) -> Unsolved:
    moments, chosen = unpacked(large)
    return Unsolved(encoder, spec, usage, Stack(moments), chosen)
