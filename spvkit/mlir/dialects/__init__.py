"""The translation of each op, written once for both levels."""
