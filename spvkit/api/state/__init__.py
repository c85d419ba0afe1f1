"""The Python state that a jitted function reads and changes. docs/architecture.md explains how it is tracked."""
