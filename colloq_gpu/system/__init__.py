"""Private. What we need of the operating system: folders, files, accounts and processes."""
