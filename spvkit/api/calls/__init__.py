"""The arguments and results of a call, and their way to and from a plan."""
