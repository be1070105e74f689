"""One file for each estimator, and the linear algebra that they share."""
