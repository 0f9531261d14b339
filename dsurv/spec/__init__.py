"""What a model is: its link, its baseline, and how its coefficients act."""
