"""From a fit record to tables, intervals and tests. The estimators document them."""
