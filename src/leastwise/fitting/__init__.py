"""The stages that every estimator shares: check options, open a source, solve and finish."""
