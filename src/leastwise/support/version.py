"""The release, which saved models record."""

__version__ = "0.1.0"
