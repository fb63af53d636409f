"""Parts of self-contained HTML pages. Whatever a user wrote is escaped here."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import figure
from PIL import Image

from aosr.images import pixels

_THUMBNAIL = 112
_LONGEST_CELL = 400
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 1040px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { font-size: 1.15em; margin: 1.6em 0 .4em } h3 { font-size: 1em }
table { border-collapse: collapse } img { max-width: 100% }
td, th { padding: .25em 1.4em .25em 0; border-bottom: 1px solid #dde2e8;
  text-align: left; vertical-align: top }
th { white-space: nowrap }
.scroll { overflow-x: auto } .plots { display: flex; flex-wrap: wrap; gap: 0 2em }
.cards { display: flex; flex-wrap: wrap; gap: 1em } .note { color: #5a6675 }
.warning { background: #fdf0e7; border-left: 4px solid #d9622b; padding: .6em 1em }
figure { margin: 0; width: 150px; font-size: 13px }
figure img { width: 112px; image-rendering: pixelated }
"""


def text(value: Any) -> str:
  """Returns any value as HTML that shows it."""
  # A file's name need not be valid text.
  return html.escape(str(value).encode(errors="replace").decode())


def _png(data: io.BytesIO, alt: str, size: str = "") -> str:
  encoded = base64.b64encode(data.getvalue()).decode()
  return f'<img alt="{text(alt)}"{size} src="data:image/png;base64,{encoded}">'


def plot(fig: figure.Figure, alt: str) -> str:
  """Returns a figure as an inline picture."""
  data = io.BytesIO()
  fig.savefig(data, format="png", dpi=150)
  return _png(data, alt, f' width="{fig.get_figwidth() * 90:.0f}"')


def cards(images: Iterable[np.ndarray], captions: Iterable[Sequence[Any]]) -> str:
  """Returns thumbnails, each above its lines of text."""
  parts = []
  for values, lines in zip(images, captions, strict=True):
    values = (pixels.unit_range(values).clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(values if values.shape[2] == 3 else values[..., 0])
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(data := io.BytesIO(), "PNG")
    caption = f"<figcaption>{'<br>'.join(map(text, lines))}</figcaption>"
    parts.append(f"<figure>{_png(data, lines[0])}{caption}</figure>")
  return f'<div class="cards">{"".join(parts)}</div>'


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
  """Returns a table of plain cells. A very long one is cut short."""

  def cell(tag: str, value: Any) -> str:
    said = f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
    said = said[:_LONGEST_CELL] + "…" * (len(said) > _LONGEST_CELL)
    return f"<{tag}>{text(said)}</{tag}>"

  def line(tag: str, values: Iterable[Any]) -> str:
    return f"<tr>{''.join(cell(tag, value) for value in values)}</tr>"

  lines = line("th", header) + "".join(line("td", row) for row in rows)
  return f'<div class="scroll"><table>{lines}</table></div>'


def paragraph(words: str, note: bool = False) -> str:
  """Returns plain text as a paragraph; a note is grey."""
  return ('<p class="note">' if note else "<p>") + f"{text(words)}</p>"


def warning(words: str) -> str:
  """Returns plain text in a box that stands out."""
  return f'<p class="warning">{text(words)}</p>'


def section(title: str, body: str) -> str:
  """Returns HTML below a heading of plain text."""
  return f"<section><h2>{text(title)}</h2>{body}</section>"


def page(title: str, body: Iterable[str]) -> str:
  """Returns a whole page, which needs no script and no other file."""
  return (
    '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    f"<title>{text(title)}</title><style>{_STYLE}</style></head>"
    f"<body><h1>{text(title)}</h1>{''.join(body)}</body></html>"
  )
