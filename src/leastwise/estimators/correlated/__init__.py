"""Least squares under correlated noise: a known covariance, or an autoregression."""
