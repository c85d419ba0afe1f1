"""What every layer shares: errors, source locations, element types and targets. Imports without NumPy."""
