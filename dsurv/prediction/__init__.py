"""From a fit record to curves, hazards and risk scores."""
