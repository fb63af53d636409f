"""Experiments that split into processes, by set, seed and method, and merge again."""

import dataclasses
import fnmatch
import glob
import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from aosr.evaluation import comparison
from experiments import harness

_IDENTITY = ("set", "seed", "method", "unknowns", "known_rejection", "rule")
Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """Runs can be split among processes, each with its own output folder, and merged.

  Attributes:
    sets: The data sets.
    methods: Keeps only the methods with these names, in which * matches any text. A
      name after a minus sign is left out.
    merge: Runs nothing, and writes the tables from these output folders, in which *
      matches any text. It keeps the chosen sets and methods, and every seed. Where
      two folders hold the same run, the later one counts.
  """

  sets: tuple[str, ...] = ()
  methods: tuple[str, ...] = ()
  merge: tuple[str, ...] = ()


def chosen(config: Config, methods: Mapping[str, Any]) -> dict[str, Any]:
  """Returns the methods that `--methods` keeps."""
  wanted, unwanted = set[str](), set[str]()
  for pattern in config.methods:
    if not (matches := fnmatch.filter(methods, pattern.removeprefix("-"))):
      raise ValueError(f"--methods: {pattern!r} is not among {', '.join(methods)}.")
    (unwanted if pattern.startswith("-") else wanted).update(matches)
  kept = (wanted or set(methods)) - unwanted
  return {name: method for name, method in methods.items() if name in kept}


def _merged(config: Config) -> pd.DataFrame:
  frames = []
  for pattern in config.merge:
    if not (folders := sorted(glob.glob(pattern))):
      raise ValueError(f"--merge: there is no folder {pattern}.")
    for folder in folders:
      with pathlib.Path(folder, "results.json").open() as file:
        frames.append(pd.read_json(file, dtype=False, precise_float=True))
  results = pd.concat(frames, ignore_index=True)
  methods = chosen(config, dict.fromkeys(results["method"]))
  results = results.drop_duplicates(
    results.columns.intersection(_IDENTITY), keep="last"
  )
  results = results[results["method"].isin(methods) & results["set"].isin(config.sets)]
  if results.empty:
    raise ValueError("--merge: those folders hold none of the sets in --sets.")
  places = {"set": pd.Index(config.sets), "method": pd.Index(methods)}
  return results.sort_values(
    list(places), key=lambda column: places[column.name].get_indexer(column)
  )


def results(
  config: Config, measure: Callable[[str], Iterable[Record]], sets: Sequence[str]
) -> pd.DataFrame:
  """Returns the records that `measure` gives for each set, or else the merged ones.

  Args:
    config: The flags.
    measure: Maps a set's name to records that hold at least a seed and a method.
    sets: Those that `--sets` may name.
  """
  if strange := [name for name in config.sets if name not in sets]:
    raise ValueError(f"--sets: {strange[0]!r} is not among {', '.join(sets)}.")
  if config.merge:
    return _merged(config)
  records = [{"set": name} | record for name in config.sets for record in measure(name)]
  if not records:
    raise ValueError("Nothing was run. Check --sets, --methods and --seeds.")
  return pd.DataFrame(records)


def compare(
  config: Config,
  protocol: Callable[[int], comparison.Protocol],
  methods: Callable[[comparison.Trial], Mapping[str, comparison.Method]],
  rates: Sequence[float] = (0.05,),
  **shared: Any,
) -> Iterable[comparison.Outcome]:
  """Runs the chosen methods on the chosen seeds."""
  return comparison.outcomes(
    protocol,
    lambda trial: chosen(config, methods(trial)),
    config.seed_range(),
    rates,
    **shared,
  )
