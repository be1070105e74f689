"""Fixed effects: taking the span of very many dummies D out of the rows, without forming D."""
