"""Bayesian regression."""
