"""The papers' studies, which `dsurv reproduce` runs."""
