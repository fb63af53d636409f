"""Progress bars, on a terminal or in a notebook, if the caller asks for them."""

import contextlib
import contextvars
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_shown = contextvars.ContextVar("shown", default=False)


@contextlib.contextmanager
def shown(show: bool = True) -> Iterator[None]:
  """Turns bars on within the block, if `show`."""
  token = _shown.set(show or _shown.get())
  try:
    yield
  finally:
    _shown.reset(token)


def bar(description: str | None, total: int | None, items: Any = None) -> Any:
  """Returns a bar to update, or to iterate for `items`. It needs a description."""
  import tqdm  # The predictor needs only NumPy.

  in_notebook = "ipykernel" in type(sys.stderr).__module__
  watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
  hidden = description is None or not (_shown.get() and watched)
  return tqdm.tqdm(items, description, total, disable=hidden, mininterval=1)


def each(description: str | None, items: Sequence[Any]) -> Iterable[Any]:
  """Returns the items, under a bar if there is a description. Only that needs tqdm."""
  return bar(description, len(items), items) if description else items


def note(message: str) -> None:
  """Says what is under way, in a log too, if the caller asked for progress."""
  if _shown.get():
    print(message, file=sys.stderr)
