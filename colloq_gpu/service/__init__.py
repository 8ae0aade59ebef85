"""Private. Admission, the dispatcher and recovery. It wires together everything below it.

All of it runs on one event loop, so a function that does not `await` sees a steady world.
"""
