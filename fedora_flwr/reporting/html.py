"""Self-contained HTML pages. Jinja escapes all text, and figures are images, so names stay text."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure

matplotlib.rcParams["text.parse_math"] = False  # a $ in a user's name is a $

TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }} - fedora-flwr</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem;
       color: #1c2024; background: #fff; }
h1 { margin-bottom: 0; } h2 { margin: 2.2rem 0 0; } p { margin: .2rem 0 .8rem; color: #555d66; }
img { max-width: 100%; margin-top: .6rem; } .wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #dde1e5; }
th, td { white-space: nowrap; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
pre { background: #f4f6f8; padding: 1rem; overflow-x: auto; font-size: .85rem; }
</style>
<h1>{{ title }}</h1>
<p>{{ subtitle }}</p>
{% for section in sections %}
<h2>{{ section.title }}</h2>
{% if section.text %}<p>{{ section.text }}</p>{% endif %}
{% if section.table %}<div class="wide"><table>
<tr>{% for cell in section.table[0] %}<th>{{ cell }}</th>{% endfor %}</tr>
{% for row in section.table[1:] %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table></div>{% endif %}
{% if section.figure %}<img alt="{{ section.title }}" src="{{ image(section.figure) }}">{% endif %}
{% if section.code %}
<details><summary>Show</summary><pre>{{ section.code }}</pre></details>{% endif %}
{% endfor %}
</html>
"""


class Section(NamedTuple):
    title: str
    text: str
    table: Sequence[Sequence[str]] = ()  # the first row is the header
    figure: Figure | None = None
    code: str = ""


def create_figure(width: float = 8.5, height: float = 3.8) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def render_page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(TEMPLATE)
    return template.render(
        title=title, subtitle=subtitle, sections=sections, image=_encode_data_url
    )


def _encode_data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
