"""spvkit: Python to SPIR-V, running on any Vulkan device."""
