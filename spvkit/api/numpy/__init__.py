"""NumPy's and the Array API's functions."""
