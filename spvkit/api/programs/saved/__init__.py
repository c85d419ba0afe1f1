"""Programs on disk. docs/programs.md is the specification of the format."""
