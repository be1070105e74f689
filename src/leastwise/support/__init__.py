"""Errors, threads, limits and other things that every layer needs."""
