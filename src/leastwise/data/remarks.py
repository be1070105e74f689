"""What a reader has to say about the rows that it read."""

from typing import NamedTuple

_MOST_NOTES = 24  # Each of a thousand files may have one.


class Remarks(NamedTuple):
    """Notes of what was done to read a fit's rows, and the units of its columns, by name.

    A reader adds to them as it goes, since the last rows of a file may have something to tell.
    """

    notes: list[str]
    units: dict[str, str]

    def tell(self, *notes: str) -> None:
        """Add notes. A further pass finds the same ones again."""
        for note in notes:
            said = (
                note
                if len(self.notes) < _MOST_NOTES
                else "The files have further notes like these."
            )
            if note not in self.notes and said not in self.notes:
                self.notes.append(said)

    def for_new_rows(self) -> Remarks:
        """The units alone, which a reader then holds other rows to."""
        return Remarks([], {**self.units})

    def copy(self) -> Remarks:
        """Remarks that further rows can add to, without changing these."""
        return Remarks([*self.notes], {**self.units})
