"""A file or a folder for each estimator. The `catalogue` registers them."""
