"""From legal kernel IR to SPIR-V words."""
