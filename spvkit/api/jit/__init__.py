"""`@sk.jit`, and the control flow that it traces."""
