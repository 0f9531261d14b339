"""From a DataFrame and a formula to a matrix, with its names, groups and effects."""
