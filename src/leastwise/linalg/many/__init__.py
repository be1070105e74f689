"""Least squares and ridge for very many groups or windows, in compiled code throughout."""
