"""The float32 math library. `docs/accuracy.md` says what it promises.

SwiftShader runs both sides of a branch, so the functions avoid them. Those that need one for rare arguments (the
circular functions, `%`, `//` and `logaddexp`) always pay for it there.
"""
