"""Any SPIR-V module: the grammar, reading, writing, reflection and SPIRV-Tools. Imports without NumPy."""
