"""The IR: SSA values in structured regions, with interned types and typed attributes."""
