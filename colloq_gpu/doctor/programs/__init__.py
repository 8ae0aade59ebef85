"""They run in the Python under examination, so they need only Python 3.8 and not this package."""
