"""The `spvkit` command."""
