"""From text to `mlir.ir`. Only this package imports xDSL."""
