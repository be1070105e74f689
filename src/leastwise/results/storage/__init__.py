"""Saved models: versioned JSON that holds no rows and no code. docs/saved-models.md has the format."""
