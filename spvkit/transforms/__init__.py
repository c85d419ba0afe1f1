"""`grad`, `vmap` and their kin, as rewrites of the logical IR."""
