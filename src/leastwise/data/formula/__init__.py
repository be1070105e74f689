"""Formulas: formulaic's algebra of terms, over expressions that are checked and never `eval`ed."""
