"""Renders self-contained web pages, such as report.html, from the package's Jinja2 templates."""

import base64

import jinja2

from mvbev.readers.images import Image, encode_image


def render_page(template_path: str, **variables: object) -> bytes:
    """`template_path` is relative to the package. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mvbev", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"data_url": _encode_data_url, "base64": _encode_base64}
    # File names may contain surrogates.
    return environment.get_template(template_path).render(variables).encode(errors="replace")


def _encode_data_url(image: Image) -> str:
    return f"data:image/jpeg;base64,{_encode_base64(encode_image(image, '.jpg'))}"


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
