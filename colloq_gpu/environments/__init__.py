"""Private. The Python environments that submissions run in: recipes, and how to build them."""
