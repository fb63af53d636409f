"""What the binaries share: their flags, and the folder that their results go to."""

import dataclasses
import inspect
import json
import pathlib
import platform
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import pandas as pd
from absl import app, flags
from matplotlib import figure

from aosr import atomic, progress


@dataclasses.dataclass(frozen=True)
class Config:
  """Settings that every experiment has.

  Each field of a subclass becomes a flag too, explained by its line under this title.

  Attributes:
    output_dir: Where results go; by default `results/NAME`.
    data: The folder of local data files.
    data_dir: Where TFDS keeps prepared sets.
    seeds: The number of runs, each with its own seed and class split.
    first_seed: The first run's seed. Reported results start at 0; develop from 100.
  """

  output_dir: str = ""
  data: str = "data"
  data_dir: str = ""
  seeds: int = 3
  first_seed: int = 0

  def seed_range(self) -> range:
    """Returns the seeds."""
    return range(self.first_seed, self.first_seed + self.seeds)


def _write(path: pathlib.Path, text: str) -> None:
  atomic.write_text(path, text + "\n")


def save_figure(config: Config, name: str, fig: figure.Figure) -> None:
  """Writes `name.png`."""
  with atomic.replacing(pathlib.Path(config.output_dir, f"{name}.png")) as file:
    fig.savefig(file, format="png", dpi=100)


def save_results(
  config: Config, results: pd.DataFrame, tables: Mapping[str, str]
) -> None:
  """Writes every run's record and the titled tables, and prints the tables."""
  folder = pathlib.Path(config.output_dir)
  _write(folder / "results.json", results.to_json(orient="records", indent=1))
  text = "\n\n".join(f"### {title}\n\n{table}" for title, table in tables.items())
  _write(folder / "tables.md", text)
  print(text)


def _meanings(config: Config) -> dict[str, str]:
  """Returns what the `Attributes` sections of a config's classes say of each field."""
  found = {}
  for cls in reversed(type(config).__mro__):
    section = (inspect.getdoc(cls) or "").partition("Attributes:")[2]
    for field, text in re.findall(
      r"^  (\w+): (.*(?:\n    .*)*)", section, re.MULTILINE
    ):
      found[field] = " ".join(text.split())
  return found


def _flags(presets: Mapping[str, Any]) -> flags.FlagValues:
  """Returns a flag for each field of the presets, with its meaning and their values."""
  values, meanings = flags.FlagValues(), _meanings(presets["cpu"])
  text = "The values to start from: cpu, or the larger paper."
  flags.DEFINE_enum("preset", "cpu", list(presets), text, flag_values=values)
  definers: dict[type, Any] = {int: flags.DEFINE_integer, float: flags.DEFINE_float}
  definers |= {str: flags.DEFINE_string, tuple: flags.DEFINE_list}
  for field, usual in vars(presets["cpu"]).items():
    each = {name: getattr(preset, field) for name, preset in presets.items()}
    shown = "; ".join(f"{name}: {value!r}" for name, value in each.items())
    shown = f"default: {usual!r}" if len(set(each.values())) == 1 else shown
    text = f"{meanings.get(field, '')} ({shown})".lstrip()
    definers[type(usual)](field, None, text, flag_values=values)
  return values


def parse(name: str, presets: Mapping[str, Any], argv: list[str]) -> Any:
  """Returns the chosen preset, with any flags laid over it."""
  values, usual = _flags(presets), presets["cpu"]
  if {"-h", "--help"} & set(argv):
    purpose = sys.modules[type(usual).__module__].__doc__
    summary = (inspect.getdoc(usual) or "").partition("Attributes:")[0].strip()
    print(f"python -m experiments.{name}", purpose, summary, sep="\n\n")
    print(values.module_help(__name__).partition(":")[2])
    sys.exit(0)
  if extra := values(argv)[1:]:
    raise flags.Error(f"Unexpected argument {extra[0]!r}.")
  given = {k: values[k].value for k in vars(usual) if values[k].present}
  for field, value in given.items():
    if isinstance(value, list):
      example = (*getattr(usual, field), "")[0]
      given[field] = tuple(map(type(example), value))
  return dataclasses.replace(
    presets[values.preset], **{"output_dir": f"results/{name}"} | given
  )


def execute(
  name: str, presets: Mapping[str, Any], run: Callable[[Any], None], argv: list[str]
) -> None:
  """Parses `argv`, records the settings, and runs the experiment."""
  try:
    config = parse(name, presets, argv)
    folder = pathlib.Path(config.output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    machine = {
      "jax": jax.__version__,
      "python": platform.python_version(),
      "devices": [device.device_kind for device in jax.devices()],
    }
    _write(folder / "settings.json", json.dumps(vars(config) | machine, indent=1))
    with progress.shown():
      run(config)
  except (flags.Error, ValueError, OSError) as error:
    sys.exit(f"error: {error}")


def main(name: str, presets: Mapping[str, Any], run: Callable[[Any], None]) -> None:
  """Runs an experiment as an absl binary. Its flags are private, so none can clash."""

  def keep(argv: list[str]) -> list[str]:
    flags.FLAGS(argv[:1])
    return argv

  app.run(lambda argv: execute(name, presets, run, argv), flags_parser=keep)
