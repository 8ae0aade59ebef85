"""Private. The runner: executes one attempt from its folder, and names why it ended."""
