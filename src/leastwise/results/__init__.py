"""`Fit`, and what can be asked of one: tables, tests, intervals and diagnostics."""
