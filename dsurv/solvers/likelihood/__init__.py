"""What the discrete-time solvers share: the problem, its baseline and its loss."""
