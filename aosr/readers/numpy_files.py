"""NumPy files. Object arrays, which would need pickle, are refused."""

import pathlib
import warnings
import zipfile

import numpy as np

from aosr import messages

SUFFIXES = (".npz", ".npy")
MAX_UNPACKED_BYTES = 16 * 2**30


def check_unpacked(path: pathlib.Path, size: int) -> None:
  """Refuses a file whose contents are past the limit."""
  if size > MAX_UNPACKED_BYTES:
    raise messages.InputError(
      f"{path} unpacks to {size / 2**30:,.1f} GiB or more; the limit is "
      f"{MAX_UNPACKED_BYTES // 2**30} GiB."
    )


def _load(path: pathlib.Path) -> dict[str, np.ndarray]:
  if zipfile.is_zipfile(path):
    with zipfile.ZipFile(path) as archive:
      check_unpacked(path, sum(info.file_size for info in archive.infolist()))
  try:
    if path.suffix.lower() == ".npy":
      return {"x": np.lib.format.open_memmap(path, "r")}
    with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as file:
      return {name.lower(): np.asarray(file[name]) for name in file}
  except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
    raise messages.InputError(
      f"{path} is not a readable NumPy file ({error}). Save numbers or text; arrays of "
      "objects would need pickle, which is never loaded."
    ) from error


def as_grey_images(x: np.ndarray, is_new: bool) -> np.ndarray:
  """Adds the channel axis. Without a model to tell, signals may have been meant."""
  if is_new and x.dtype != np.uint8 and x.shape[1] != x.shape[2]:
    warnings.warn(
      f"The array {list(x.shape)} is read as grey images. If it holds windows of "
      "signals, [n, time, channels], pass --encoder=signals.",
      stacklevel=2,
    )
  return x[..., None]


def read_arrays(
  path: pathlib.Path, split: str, label: str | None = None
) -> tuple[np.ndarray, np.ndarray | None, dict[str, np.ndarray]]:
  """Returns x, y if there is one, and all the file's arrays.

  The inputs are `x_<split>`, or `x`, or the file's only array. Labels are named alike.
  """
  arrays = _load(path)
  suffix = f"_{split}" if f"x_{split}" in arrays else ""
  x = next(iter(arrays.values())) if len(arrays) == 1 else arrays.get(f"x{suffix}")
  if x is None:
    raise messages.InputError(
      f"{path} has no array named x or x_{split}; it has {', '.join(arrays)}. Choose "
      f"another part with {messages.option('split')}."
    )
  if x.ndim not in (2, 3, 4):
    raise messages.InputError(
      f"{path} must hold rows [n, d], windows [n, time, channels] or images "
      f"[n, h, w, c], not {x.shape}."
    )
  y = arrays.get((label or "").lower(), arrays.get(f"y{suffix}"))
  if y is not None and y.size != len(x):
    raise messages.InputError(f"{path} has {len(x)} rows but {y.size} labels.")
  if y is not None:
    y = y.ravel().astype(str) if y.dtype.kind == "S" else y.ravel()
  return x, y, arrays
