"""From IR to validated SPIR-V. `pipeline` orders the passes of a kernel, `program` those of a tensor function."""
