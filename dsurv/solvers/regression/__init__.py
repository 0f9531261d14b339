"""Maximum likelihood without selection, and its covariance."""
