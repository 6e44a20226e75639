"""Render self-contained HTML pages. Each template extends base.html, and all values are escaped."""

import base64
from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from tbpipe.reporting.formatting import RESEARCH_USE, SYNTHETIC


def render_page(template_name: str, *, title: str, synthetic: bool, **context: object) -> str:
    return _get_environment().get_template(template_name).render(title=title, synthetic=synthetic, **context)


def encode_data_url(content: bytes, media_type: str) -> str:
    """Encode `content` for a ``src`` attribute, so that the page needs no external file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tbpipe.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(RESEARCH_USE=RESEARCH_USE, SYNTHETIC=SYNTHETIC, VERSION=version("tbpipe"))
    environment.filters["data_url"] = encode_data_url
    return environment
