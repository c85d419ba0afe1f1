"""Schedules whose invocations work alone. They are the reference, and the other families fall back on them."""

from . import elementwise, matmul_plain, reduce_serial, scan
