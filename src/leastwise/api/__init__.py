"""The estimators as users call them: check the options, open a source, solve, wrap."""
