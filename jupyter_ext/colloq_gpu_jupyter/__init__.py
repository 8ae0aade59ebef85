"""The package for colloq-gpu's Jupyter server and JupyterHub adapters. It has none so far."""
