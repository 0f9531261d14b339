"""A fit record to a file and back. docs/model-format.md defines the format."""
