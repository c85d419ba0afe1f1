"""Compiled tensor functions that users keep, print and save."""
