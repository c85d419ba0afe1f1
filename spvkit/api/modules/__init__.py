"""SPIR-V modules from any producer, and launching them by reflection."""
