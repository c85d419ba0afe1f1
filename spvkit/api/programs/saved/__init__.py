"""Programs on disk. docs/format.md is the specification of the format."""
