"""Vulkan: finding drivers, and running compute pipelines on them. Nothing native loads until first use."""
