"""The loops behind the measures of predictions."""
