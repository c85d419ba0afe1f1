"""The two levels at which ops are translated: array functions in a trace, and the IR of one kernel."""
