"""What the binaries share: their flags, and the folder that their results go to."""

import dataclasses
import json
import pathlib
import platform
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import pandas as pd
from absl import app, flags
from matplotlib import figure

from aosr.evaluation import comparison, report
from aosr.notices import progress
from aosr.storage import atomic


@dataclasses.dataclass(frozen=True)
class Config:
  """Settings that every experiment has. Each field of a subclass becomes a flag too.

  Attributes:
    output_dir: Where results go; by default `results/NAME`.
    data: The folder of local data files.
    data_dir: Where TFDS keeps prepared sets.
    seeds: The number of runs.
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


def save_comparison(config: Config, results: pd.DataFrame, note: str = "") -> None:
  """Writes a comparison's records, its tables, and a chart of its AUROC."""
  rates = dict(list(results.groupby("known_rejection")))
  one = next(iter(rates.values()))
  tables = {
    report.MEANINGS[metric][0]: comparison.table(one, metric)
    for metric in ("auroc", "closed_set_accuracy")
  }
  for rate, rows in rates.items():
    for metric in ("macro_f1", "measured_known_rejection"):
      title = f"{report.MEANINGS[metric][0]} at {rate:.0%}"
      tables[title] = comparison.table(rows, metric)
  save_results(config, results, tables | ({"Not run": note} if note else {}))
  means = one.pivot_table("auroc", "method", "unknowns", sort=False)
  fig = figure.Figure((8, 1.5 + 0.3 * len(means)), layout="constrained")
  axes = fig.subplots()
  for name, column in means.items():
    axes.plot(column, means.index, "o", label=name)
  axes.set(xlabel="AUROC")
  axes.invert_yaxis()
  axes.grid(alpha=0.3)
  fig.legend(loc="outside right upper")
  save_figure(config, "auroc", fig)


def parse(name: str, presets: Mapping[str, Any], argv: list[str]) -> Any:
  """Returns the chosen preset, with any flags laid over it."""
  values, usual = flags.FlagValues(), presets["cpu"]
  flags.DEFINE_enum("preset", "cpu", list(presets), "The scale.", flag_values=values)
  definers: dict[type, Any] = {int: flags.DEFINE_integer, float: flags.DEFINE_float}
  definers |= {str: flags.DEFINE_string, tuple: flags.DEFINE_list}
  for field, value in vars(usual).items():
    text = "; ".join(f"{k}: {getattr(v, field)!r}" for k, v in presets.items())
    definers[type(value)](field, None, text, flag_values=values)
  if {"-h", "--help"} & set(argv):
    print(f"python -m experiments.{name}\n{values.get_help()}")
    sys.exit(0)
  if extra := values(argv)[1:]:
    raise flags.Error(f"Unexpected argument {extra[0]!r}.")
  given = {k: values[k].value for k in vars(usual) if values[k].present}
  for field, value in given.items():
    if isinstance(value, list):
      given[field] = tuple(map(type(getattr(usual, field)[0]), value))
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
    with progress.shown():
      run(config)
    _write(folder / "settings.json", json.dumps(vars(config) | machine, indent=1))
  except (flags.Error, ValueError, OSError) as error:
    sys.exit(f"error: {error}")


def main(name: str, presets: Mapping[str, Any], run: Callable[[Any], None]) -> None:
  """Runs an experiment as an absl binary. Its flags are private, so none can clash."""

  def keep(argv: list[str]) -> list[str]:
    flags.FLAGS(argv[:1])
    return argv

  app.run(lambda argv: execute(name, presets, run, argv), flags_parser=keep)
