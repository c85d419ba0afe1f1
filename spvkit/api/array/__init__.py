"""`Array`, and what stands for arrays and numbers in a trace."""
