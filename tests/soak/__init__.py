"""The soak: a class sends jobs while the machine misbehaves, and then the books are audited.

A seed fixes the jobs and the faults, in their order. What a fault happens to hit is left to timing.
"""
