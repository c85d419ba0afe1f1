"""What the readers refuse, so that their time and memory follow the size of the file and nothing in it."""

MAX_BYTES = 64 << 20

MAX_TYPE_DEPTH = 255
"""Types within types; SPIR-V's universal limit for structures."""

MAX_REFLECTED_ITEMS = 250_000
"""Members written out in full, plus what each entry point reaches. Types that share parts can describe billions."""
