"""Device storage, launching, caches and replay."""
