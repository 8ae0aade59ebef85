"""colloq-gpu in Jupyter. Public: `hub.configure` and `spawner.GPUSpawnerMixin`."""


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": "colloq_gpu_jupyter._server"}]
