"""Code written in the kernel language: schedules and the math library."""
