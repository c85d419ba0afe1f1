"""`@sk.kernel`, and its launches."""
