"""The estimators, which follow scikit-learn."""
