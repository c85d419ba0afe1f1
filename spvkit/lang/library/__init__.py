"""Builtins that are themselves written in the kernel language."""
