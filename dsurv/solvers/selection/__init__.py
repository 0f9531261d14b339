"""What serves both the lasso and boosting as ways to select."""
