"""Zeek's network logs, which are tables between lines of comments."""

from collections.abc import Iterable, Iterator

FIRST_WORD = "#separator"


def as_table(lines: Iterable[str]) -> Iterator[str]:
  """Yields a line of tab-separated cells for each line. A comment becomes blank."""
  for line in lines:
    line = line.removeprefix("#fields\t")
    if line.startswith("#"):
      yield "\n"
    elif '"' in line:  # Zeek quotes nothing.
      cells = line.rstrip("\r\n").replace('"', '""').split("\t")
      yield "\t".join(f'"{cell}"' for cell in cells) + "\n"
    else:
      yield line
