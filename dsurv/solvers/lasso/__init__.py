"""The lasso's path, and the choice of a fit on it."""
