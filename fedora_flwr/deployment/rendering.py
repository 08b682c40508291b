"""The files in templates/. None of them takes a user's text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader(__package__ or ""), undefined=StrictUndefined, keep_trailing_newline=True
)


def render_template(template: str, **values: object) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode()
