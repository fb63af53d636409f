"""Progress bars, on standard error. They are off unless a caller asks for them."""

import contextlib
import contextvars
from collections.abc import Iterator

import tqdm

_shown = contextvars.ContextVar("shown", default=False)


@contextlib.contextmanager
def shown(show: bool = True) -> Iterator[None]:
  """Turns bars on within the block, if `show`."""
  token = _shown.set(show or _shown.get())
  try:
    yield
  finally:
    _shown.reset(token)


def bar(description: str | None, total: int | None) -> tqdm.tqdm:
  """Returns a bar, which stays hidden without a description."""
  hidden = description is None or not _shown.get()
  return tqdm.tqdm(desc=description, total=total, disable=hidden, mininterval=1)
