"""What a reader has to say about the rows that it read."""

from typing import NamedTuple


class Remarks(NamedTuple):
    """Notes of what was done to read a fit's rows, and the units of its columns, by name.

    A reader adds to them as it goes, since the last rows of a file may have something to tell.
    """

    notes: list[str]
    units: dict[str, str]

    def tell(self, *notes: str) -> None:
        """Add notes. A further pass finds the same ones again."""
        self.notes.extend(note for note in dict.fromkeys(notes) if note not in self.notes)

    def copy(self) -> Remarks:
        """Remarks that further rows can add to, without changing these."""
        return Remarks([*self.notes], {**self.units})
