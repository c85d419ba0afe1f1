"""The kernels of blocked factorizations. They work on square tiles, so that nearly all their arithmetic is matmul.

Sizes are push constants, so a factorization is the same few kernels at any size.
"""
