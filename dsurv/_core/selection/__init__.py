"""The lasso's path, and the search over sets of terms."""
