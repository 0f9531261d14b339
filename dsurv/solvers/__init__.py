"""Array-level fits: prepare the problem, call the core, report in the user's units."""
