"""The float32 math library. `docs/accuracy.md` says what it promises."""
