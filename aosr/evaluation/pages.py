"""Self-contained HTML pages, from `templates/`. Whatever a user wrote stays text."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import figure

from aosr import atomic
from aosr.inputs import pictures
from aosr.networks import pixels

_THUMBNAIL_SIDE = 112
_LONGEST_CELL = 400
_SHOWN_DPI, _SAVED_DPI = 90, 150


def _address(png: io.BytesIO) -> str:
  return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _png(fig: figure.Figure) -> str:
  fig.savefig(png := io.BytesIO(), format="png", dpi=_SAVED_DPI)
  return _address(png)


def _thumbnail(image: np.ndarray) -> str:
  image = (pixels.unit_range(image).clip(0, 1) * 255).astype(np.uint8)
  picture = pictures.to_picture(image if image.shape[2] == 3 else image[..., :1])
  picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
  picture.save(png := io.BytesIO(), "PNG")
  return _address(png)


def _cell(value: Any) -> str:
  said = f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
  return said[:_LONGEST_CELL] + "…" * (len(said) > _LONGEST_CELL)


def filled(table: pd.DataFrame) -> pd.DataFrame:
  """Returns a table without the columns that hold only empty text."""
  return table.loc[:, (table.astype(object) != "").any()]


def write(path: atomic.Path, template: str, **values: Any) -> None:
  """Fills a template, and replaces `path` with the page."""
  loader = jinja2.PackageLoader("aosr.evaluation")
  pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
  pages.filters |= {"png": _png, "thumbnail": _thumbnail, "cell": _cell}
  pages.filters["number"] = "{:,}".format
  pages.filters["width"] = lambda fig: round(fig.get_figwidth() * _SHOWN_DPI)
  page = pages.get_template(template).render(values)
  with atomic.replacing(path) as file:
    file.write(page.encode(errors="replace"))  # A file's name need not be valid text.
