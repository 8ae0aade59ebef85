"""Private. Slurm and Kubernetes: what is handed to them, and what runs on their nodes."""
