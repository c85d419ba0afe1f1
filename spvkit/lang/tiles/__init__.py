"""Tiles: blocks of values that a workgroup holds together, as in Triton.

`values` builds the ops of `ops`. Once the kernel is complete, `assignment` gives each tile its `layouts`, `lowering`
turns the ops into each invocation's own code, and `memory` places the shared memory and the barriers that this needs.
"""
