"""Two-stage least squares, for predictors that are correlated with the noise."""
