"""A figure, and the entry by which a fit offers to draw one."""

import io
from collections.abc import Callable
from typing import NamedTuple

from matplotlib.figure import Figure

_PRINT_DPI, _SCREEN_DPI = 300, 110


class Plot(Figure):
    """A figure that pyplot does not know of, and that notebooks show all the same."""

    def as_bytes(self, form: str, dpi: int = _PRINT_DPI) -> bytes:
        """The contents of a file in this format."""
        buffer = io.BytesIO()
        self.savefig(buffer, format=form, dpi=dpi)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.as_bytes("png", _SCREEN_DPI)


class Drawing(NamedTuple):
    """A figure that is not drawn yet. `draw` takes a `Page`, and the data's source if it `needs_rows`."""

    caption: str
    draw: Callable[..., None]
    needs_rows: bool = False
    log_axes: str = ""  # Those of "xy" that a user may make logarithmic.
    labels_rows: bool = False
    needs_response: bool = True  # Among those rows.
