"""Filling in the page. Every value is escaped."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from speechkit.files import atomic
from speechkit.progress import clock
from speechkit.report import charts, media

MOST_CHARACTERS = 300


def _cut(text: str, most: int = MOST_CHARACTERS) -> str:
    return text if len(text) <= most else text[:most] + "…"


def write_page(path: Path, template: str, content: Mapping[str, Any]) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("speechkit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["cut"] = _cut
    pages.filters["number"] = lambda value, form=",": "–" if value is None else format(value, form)
    pages.filters["time"] = lambda s: "–" if s is None else f"{s:.1f} s" if s < 60 else clock(s)
    pages.globals.update(WIDTH=charts.WIDTH, HEIGHT=charts.HEIGHT, MOST_SECONDS=media.MOST_SECONDS)
    page = pages.get_template(template).render(content, written=time.strftime("%Y-%m-%d %H:%M %Z"))
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
