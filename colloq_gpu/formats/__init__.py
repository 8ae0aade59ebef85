"""Private. Reads what people write: settings, job files, notebooks and scenarios."""
