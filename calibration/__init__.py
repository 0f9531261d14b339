"""Whether the defaults keep their promises. `make calibrate` runs it; see docs/validation.md."""
