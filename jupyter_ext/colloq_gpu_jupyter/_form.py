"""Our part of the Hub's spawn form."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from colloq_gpu.formats.spawning import UNTIL_RESERVATION
from colloq_gpu.system.language import translator

_TEMPLATES = Environment(
    loader=PackageLoader("colloq_gpu_jupyter", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
)


def render(outlooks: dict[str, Any], submitted: dict[str, Any]) -> str:
    """`outlooks` is by language, None if the service does not answer. `submitted` was refused."""
    sent = {
        name: values
        for name, values in submitted.items()
        if name != "_xsrf" and all(isinstance(value, str) for value in values)
    }
    return _TEMPLATES.get_template("form.html").render(
        outlooks=outlooks, translator=translator, sent=sent, until_reservation=UNTIL_RESERVATION
    )
