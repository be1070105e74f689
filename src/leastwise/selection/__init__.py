"""Choosing among candidates by how they predict held-out rows."""
