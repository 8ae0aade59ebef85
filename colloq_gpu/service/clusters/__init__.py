"""The service's side of Slurm and Kubernetes pools."""
