"""Private. `doctor`: checks a machine, and proves the promises on one of its cards."""
