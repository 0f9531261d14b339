"""The discrete-time likelihood: its cells, its design, its baseline's basis, and the `Loss`."""
