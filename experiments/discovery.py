"""Whether `discover` finds the unseen classes, and `explain` and `monitor` hold up.

Each seed draws 60% of a set's classes as known, and the test part is the new traffic.
Text and photos are embedded once, and the model is fitted on the embeddings.
"""

import dataclasses
import functools
import hashlib
import pathlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

import aosr
from aosr.files import atomic
from experiments import harness, image_sets, intents, runs, table_sets

TABLES = table_sets.REAL_TABLES
TEXTS = ("banking77", "clinc150", "stackoverflow")
PHOTOS = ("caltech30", "flowers17")
_LEAST_REJECTED = 20
_PURITY = 0.8
_SPOILED_ROWS = 200
_SPOILED_BY = 10  # Standard deviations.
_FALSE_DISCOVERY = 0.1
_WATCHED = "letter"
_CALIBRATION_ROWS, _BATCH_ROWS, _UNKNOWN_ROWS = 1000, 2000, 100


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """The default recipe at a known rejection of 5%.

  Attributes:
    sets: Tables, texts and photos.
    draws: For each seed of letter, how often to redraw the calibration rows and the
      batches that test false discoveries and alarms.
    work_dir: Keeps the embeddings; by default the output folder does.
    epochs: The passes in the open-set stage; 0 leaves the recipe's own.
  """

  sets: tuple[str, ...] = (*TABLES, *TEXTS, *PHOTOS)
  draws: int = 100
  work_dir: str = ""
  epochs: float = 0.0


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}


def _photos(config: Config, name: str) -> table_sets.Part:
  """Embeds a set of photos, unless an earlier run left the same ones' embeddings."""
  x, y = image_sets.load(config, f"photos/{name}", "train")
  digest = hashlib.sha256(x.data).hexdigest()[:12]
  path = pathlib.Path(config.work_dir or config.output_dir, f"{name}-{digest}.npy")
  if not path.exists():
    embeddings = aosr.load_pretrained()(x, f"Encoding {name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(path) as file:
      np.save(file, embeddings)
  return np.load(path), y


def _parts(config: Config, name: str, seed: int) -> tuple[Any, Any]:
  """Returns a set's training and test parts, with all of its classes."""
  if name in TEXTS:
    folder = str(pathlib.Path(config.data, "text"))
    work_dir = config.work_dir or config.output_dir
    train, _, test = intents.load(intents.Config(data=folder, work_dir=work_dir), name)
    return train, test
  if name in PHOTOS:  # In halves, or no class would have 20 test images.
    x, y = _photos(config, name)
    x, x_test, y, y_test = model_selection.train_test_split(
      x, y, test_size=0.5, random_state=seed, stratify=y
    )
    return (x, y), (x_test, y_test)
  return table_sets.train_and_test(config, name, seed)


def judge(groups: np.ndarray, y: np.ndarray, unseen: np.ndarray) -> dict[str, float]:
  """Measures the groups of rejected rows, some of which are of `unseen` classes.

  Returns:
    The number of `classes` that are unseen and have 20 or more rows; of those `found`,
    by a group that is 80% theirs; of all `groups`; and `coverage`, the sum over the
    found classes of the share of their rows that is in their largest such group.
  """
  sizes = pd.Series(y[unseen]).value_counts()
  sizes = sizes[sizes >= _LEAST_REJECTED]
  counts = pd.crosstab(groups[groups >= 0], y[groups >= 0])
  pure = counts.where(counts.ge(_PURITY * counts.sum(axis=1), axis=0), 0)
  largest = pure.max().reindex(sizes.index, fill_value=0)
  return {
    "classes": len(sizes),
    "found": int((largest > 0).sum()),
    "groups": len(counts),
    "coverage": float((largest / sizes).sum()),
  }


def spoil(model: Any, x: Any, rng: np.random.Generator) -> dict[str, int]:
  """Spoils one random cell in some known rows, and counts how often it is blamed.

  A number rises by 10 of its column's standard deviations, and a category becomes one
  that never occurred.
  """
  whole = pd.DataFrame(x)
  rows = whole.sample(_SPOILED_ROWS, replace=True, random_state=rng, ignore_index=True)
  spoiled = rng.choice(whole.columns[whole.nunique() > 1].to_numpy(object), len(rows))
  for name in set(spoiled):
    if name in model.categories_:
      rows[name] = rows[name].astype(object).mask(spoiled == name, "never seen")
    else:
      rows[name] = rows[name] + _SPOILED_BY * whole[name].std() * (spoiled == name)
  why = model.explain(rows)
  named = why["columns"].map(lambda names: names[0] if names else None) == spoiled
  rejected = why["is_unknown"]
  return {"spoiled": int(rejected.sum()), "blamed": int(named[rejected].sum())}


def watch(
  model: Any, known: table_sets.Part, unknown: np.ndarray, rng: np.random.Generator
) -> dict[str, float]:
  """Recalibrates a model, and tests it on a clean batch and one with 5% of unknowns.

  All rows are drawn independently from those given, as the promises assume.
  """
  x, y = known
  held = rng.choice(len(x), _CALIBRATION_ROWS)
  model.calibrate(x[held], y[held])
  clean, baseline, mixed = (rng.choice(x, _BATCH_ROWS) for _ in range(3))
  mixed[:_UNKNOWN_ROWS] = rng.choice(unknown, _UNKNOWN_ROWS)
  flagged = model.is_unknown(mixed, false_discovery=_FALSE_DISCOVERY)
  state = model.monitor(mixed)
  return {
    "false discoveries at 10%": flagged[_UNKNOWN_ROWS:].sum() / max(flagged.sum(), 1),
    "unknowns flagged at 10%": flagged[:_UNKNOWN_ROWS].mean(),
    "alarms, clean": model.monitor(clean).alarm,
    "alarms, clean, with a baseline": model.monitor(clean, baseline).alarm,
    "alarms, 5% unknown": state.alarm,
    "alarms, 5% unknown, with a baseline": model.monitor(mixed, baseline).alarm,
    "estimated unknown share, 5% unknown": state.unknown_share,
  }


def _measure(config: Config, name: str) -> Iterator[runs.Record]:
  for seed in config.seed_range():
    (x, y), (x_test, y_test) = _parts(config, name, seed)
    known = table_sets.known_classes(name, y, seed)
    trains, seen = np.isin(y, known), np.isin(y_test, known)
    model = aosr.OpenSetClassifier(epochs=config.epochs or None, random_state=seed)
    model.fit(x[trains], y[trains])
    odd, groups = model.is_unknown(x_test), model.discover(x_test).groups
    unseen = ~seen & (y_test.astype(str) != intents.OUT_OF_SCOPE)
    record: runs.Record = {"seed": seed, "method": "default", "runs": 1}
    record |= judge(groups[odd], y_test[odd], unseen[odd])
    record["offered"] = int(len(model.discover(x_test[seen]).summary) > 0)
    rng = np.random.default_rng(seed)
    if name in TABLES:
      record |= spoil(model, x_test[seen], rng)
    if name == _WATCHED and config.draws:
      pools = (x_test[seen], y_test[seen]), x_test[~seen]
      draws = pd.DataFrame(watch(model, *pools, rng) for _ in range(config.draws))
      record |= draws.mean().add_prefix("watch: ").to_dict()
    yield record


def _table(cells: pd.DataFrame) -> str:
  lines = [["", *cells], ["---"] * (cells.shape[1] + 1), *cells.itertuples()]
  return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _tables(results: pd.DataFrame) -> dict[str, str]:
  counts = ["runs", "classes", "found", "groups", "coverage", "offered"]
  counted = results.reindex(columns=[*counts, "spoiled", "blamed"]).astype(float)
  kinds = dict.fromkeys(TEXTS, "all texts") | dict.fromkeys(PHOTOS, "all photos")
  names = results["set"]
  keys = names, names.map(lambda name: kinds.get(name, "all tables")), lambda _: "all"
  sums = pd.concat(counted.groupby(key, sort=False).sum() for key in keys)

  def ratio(part: str, whole: str, form: str) -> pd.Series:
    shares = sums[part] / sums[whole].where(sums[whole] > 0)
    return shares.map(form.format, na_action="ignore").fillna("")

  cells = {
    "classes": sums["classes"].astype(int),
    "found": ratio("found", "classes", "{:.1%}"),
    "groups a class": ratio("groups", "classes", "{:.2f}"),
    "rows in its best group": ratio("coverage", "found", "{:.0%}"),
    "known rows alone give a group": ratio("offered", "runs", "{:.0%}"),
    "spoiled column named first": ratio("blamed", "spoiled", "{:.1%}"),
  }
  tables = {"Discovering and explaining": _table(pd.DataFrame(cells))}
  watched = results.filter(like="watch: ").mean()
  if len(watched):
    shares = watched.rename(lambda name: name.removeprefix("watch: "))
    shown = shares.map("{:.1%}".format).to_frame("mean")
    tables["Watching batches of 2,000 Letter rows"] = _table(shown)
  return tables


def run(config: Config) -> None:
  """Measures each set on each seed."""
  with warnings.catch_warnings():
    warnings.simplefilter("ignore", UserWarning)  # Of the cells spoiled on purpose.
    measure = functools.partial(_measure, config)
    results = runs.results(config, measure, Config.sets).reset_index(drop=True)
  harness.save_results(config, results, _tables(results))


if __name__ == "__main__":
  harness.main("discovery", PRESETS, run)
