"""Filling in the pages. They hold their own pictures and style, and have no scripts and no links."""

import base64
from pathlib import Path

import jinja2

from pipeline.imaging.drawing import OUTCOME_COLOURS, SUGGESTION_COLOUR


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["figure"] = lambda value: f"{value:.4f}" if isinstance(value, float) else value
    colours = {name: f"rgb{colour}" for name, colour in (OUTCOME_COLOURS | {"suggested": SUGGESTION_COLOUR}).items()}
    return environment.get_template(template).render(colours=colours, **values)
