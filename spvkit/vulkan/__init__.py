"""The Vulkan layer: finding drivers, then memory, pipelines and the queue of one device."""
