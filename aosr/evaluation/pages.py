"""Filling `templates/`. A page is self-contained, and what a user wrote stays text."""

import base64
import io
from collections.abc import Callable
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from aosr.networks import pixels

_THUMBNAIL_SIDE = 112
_LONGEST_CELL = 400
_DPI = 150
_HEADINGS = {
  "known_rejection": "rate",
  "measured_known_rejection": "known lost",
  "unknown_recall": "unknown caught",
  "accepted_accuracy": "accuracy if accepted",
}


def _address(save: Callable[..., Any], **options: Any) -> str:
  save(png := io.BytesIO(), format="png", **options)
  return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _thumbnail(image: np.ndarray) -> str:
  image = (pixels.unit_range(image).clip(0, 1) * 255).astype(np.uint8)
  picture = pixels.to_picture(image if image.shape[2] == 3 else image[..., :1])
  picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
  return _address(picture.save)


def _cell(value: Any) -> str:
  said = f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
  return said[:_LONGEST_CELL] + "…" * (len(said) > _LONGEST_CELL)


def _shares(table: pd.DataFrame) -> pd.DataFrame:
  """Returns a table with its floats as percentages, under plain headings."""
  floats = table.select_dtypes(float).drop(columns="label", errors="ignore")
  table = table.assign(**floats.map("{:.1%}".format, "ignore").fillna("n/a"))
  return table.rename(columns=lambda name: _HEADINGS.get(name, name.replace("_", " ")))


def render(template: str, **values: Any) -> str:
  """Fills a template. Those of HTML escape every value."""
  loader, escapes = jinja2.PackageLoader("aosr.evaluation"), template.endswith(".html")
  pages = jinja2.Environment(loader=loader, autoescape=escapes, trim_blocks=True)
  pages.filters |= {
    "png": lambda fig: _address(fig.savefig, dpi=_DPI),
    "thumbnail": _thumbnail,
    "cell": _cell,
    "number": "{:,}".format,
    "shares": _shares,
    "filled": lambda table: table.loc[:, (table.astype(object) != "").any()],
  }
  return pages.get_template(template).render(values, frame=pd.DataFrame)
