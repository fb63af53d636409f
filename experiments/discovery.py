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
from sklearn import model_selection, utils

import aosr
from aosr import atomic
from experiments import harness, image_sets, intents, runs, table_sets

TABLES = table_sets.REAL_TABLES
TEXTS = ("banking77", "clinc150", "stackoverflow")
EMBEDDINGS = table_sets.EMBEDDINGS
PHOTOS = ("caltech30", "flowers17")
_LEAST_REJECTED = 20
_PURITY = 0.8
_SPOILED_ROWS = 200
_SPOILED_BY = 10  # Standard deviations.
_FALSE_DISCOVERY = 0.1
_DRIFTED = "nsl_kdd"  # Its known test rows are unlike its training rows.
_BATCH_ROWS, _NEW_ROWS = 500, 25
_SIBLING_ROWS = 50
_ABSORBED = 0.5  # The share of a sibling's rows that one known class accepts.
_NO_CLASS = (intents.OUT_OF_SCOPE, "-1")
_MOSTLY_REJECTED = 0.8
_NEAR_THE_SHARE = 0.02 + 1e-9
_WITHHELD_SHARES = {"one class": 0.2, "all classes": 0.4}
_DRIFTS = ("columns", "offset", "noise", "one class")
_COLUMN_SHIFT, _OFFSET, _CLASS_OFFSET = 2.0, 0.35, 0.7  # Standard deviations.
_MOVED_COLUMNS = 1 / 16
# Each figure's part, its whole, and its form.
_WATCHED = {
  "alarms on clean batches": ("clean alarms", "clean", "{:.1%}"),
  "the same, against a baseline": ("baseline alarms", "baseline", "{:.1%}"),
  "alarms on a sibling as 10%": ("sibling alarms", "sibling", "{:.1%}"),
  "the class that absorbs it is named first": ("sibling named", "sibling", "{:.1%}"),
  "alarms on one new class as 5%": ("mixed alarms", "mixed", "{:.1%}"),
  "its cause is new classes": ("mixed called new", "mixed alarms", "{:.1%}"),
  "its share is within .02": ("share near", "mixed", "{:.1%}"),
  "that share's mean error": ("share error", "mixed", "{:.3f}"),
  "known among those flagged at 10%": ("false discoveries", "mixed", "{:.1%}"),
  **{
    f"{truth}: the cause is {verdict}": (
      f"{truth} {verdict}",
      f"{truth} alarms",
      "{:.1%}",
    )
    for truth in ("drift", "new classes")
    for verdict in ("right", "unclear", "wrong")
  },
}


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """The default recipe at a known rejection of 5%.

  Attributes:
    sets: Tables and texts. It may name the photos and CLINC150's embeddings too.
    draws: For each set and seed, how many batches of each kind to monitor.
    measures: "all", or "alarms" for only the false ones and those on sibling intents.
    work_dir: Keeps the embeddings; by default the output folder does.
    epochs: The passes in the open-set stage; 0 leaves the recipe's own.
  """

  sets: tuple[str, ...] = (*TABLES, *TEXTS)
  draws: int = 10
  measures: str = "all"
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
    return (train.x, train.y), (test.x, test.y)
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


def marks(found: Any, seen: np.ndarray) -> dict[str, int]:
  """Counts the groups that are mostly known classes, and which groups are marked."""
  moved = found.summary["moved"].to_numpy()
  known = np.array(
    [seen[found.groups == g].mean() > 0.5 for g in range(len(moved))], bool
  )
  return {
    "known groups": int(known.sum()),
    "known marked": int(moved[known].sum()),
    "new groups": int(np.sum(~known)),
    "new marked": int(moved[~known].sum()),
  }


def drift(x: Any, y: np.ndarray, kind: str, rng: np.random.Generator) -> Any:
  """Returns the rows with their numbers moved, or None if they have no numbers."""
  frame = pd.DataFrame(x).copy()
  names = [name for name in frame.select_dtypes("number") if frame[name].nunique() > 2]
  if not names:
    return None
  steps = np.zeros((len(frame), len(names)))
  if kind == "columns":
    count = max(1, int(_MOVED_COLUMNS * len(names)))
    steps[:, rng.choice(len(names), count, replace=False)] = _COLUMN_SHIFT
  elif kind == "one class":
    steps[y == rng.choice(y)] = rng.normal(0, _CLASS_OFFSET, len(names))
  else:
    steps += rng.normal(0, _OFFSET, steps.shape if kind == "noise" else len(names))
  frame[names] = frame[names] + steps * frame[names].std().to_numpy()
  return frame if isinstance(x, pd.DataFrame) else frame.to_numpy()


class Traffic:
  """Draws batches from a test part, without replacement, and monitors them."""

  def __init__(
    self, model: Any, test: table_sets.Part, seen: np.ndarray, rng: np.random.Generator
  ) -> None:
    self._model, (self._x, self._y), self._rng = model, test, rng
    self._known, self._unknown = np.flatnonzero(seen), np.flatnonzero(~seen)

  def _some(self, rows: np.ndarray, count: float) -> np.ndarray:
    return self._rng.permutation(rows)[: round(count)]

  def _rows(self, *parts: np.ndarray) -> Any:
    return utils._safe_indexing(self._x, np.concatenate(parts))

  def clean(self, draws: int, has_drifted: bool) -> Iterator[dict[str, float]]:
    """Yields the alarms on known rows. Drifted ones need a baseline to be clean."""
    size = min(_BATCH_ROWS, len(self._known) // 2)
    for _ in range(draws):
      now, before = map(self._rows, np.split(self._some(self._known, 2 * size), 2))
      yield {"baseline": 1, "baseline alarms": self._model.monitor(now, before).alarm}
      if not has_drifted:
        yield {"clean": 1, "clean alarms": self._model.monitor(now).alarm}

  def sibling(self, draws: int, unused: table_sets.Part) -> Iterator[dict[str, float]]:
    """Yields the alarms on a class that a known one absorbs, as 10% of 500 rows.

    Its rows are `unused` ones of the training part, since a test part has too few.
    """
    x, y = unused
    answers = self._model.predict_frame(x)
    taken_for = answers["best_known"].where(~answers["is_unknown"])
    counts = pd.crosstab(y, taken_for)
    sizes = pd.Series(y).value_counts()[counts.index]
    siblings = counts[
      (counts.max(axis=1) >= _ABSORBED * sizes) & (sizes >= _SIBLING_ROWS)
    ]
    if siblings.empty or len(self._known) < 2 * _BATCH_ROWS:
      return
    for name in np.resize(self._rng.permutation(siblings.index), draws):
      known = self._some(self._known, 2 * _BATCH_ROWS - _SIBLING_ROWS)
      new = x[self._some(np.flatnonzero(y == name), _SIBLING_ROWS)]
      now = self._rng.permutation(np.r_[self._rows(known[_BATCH_ROWS:]), new])
      state = self._model.monitor(now, self._rows(known[:_BATCH_ROWS]))
      named = list(state.class_shares)[:1] == [siblings.loc[name].idxmax()]
      yield {"sibling": 1, "sibling alarms": state.alarm, "sibling named": named}

  def one_new_class(self, draws: int, odd: np.ndarray) -> Iterator[dict[str, float]]:
    """Yields what is seen of a mostly rejected class as 5% of 500 rows."""
    names = np.setdiff1d(self._y[self._unknown].astype(str), _NO_CLASS)
    classes = [np.flatnonzero(self._y.astype(str) == name) for name in names]
    classes = [
      rows
      for rows in classes
      if len(rows) >= _NEW_ROWS and odd[rows].mean() >= _MOSTLY_REJECTED
    ]
    if not classes or len(self._known) < _BATCH_ROWS - _NEW_ROWS:
      return
    for drawn in self._rng.integers(len(classes), size=draws):
      known = self._some(self._known, _BATCH_ROWS - _NEW_ROWS)
      x = self._rows(self._some(classes[drawn], _NEW_ROWS), known)
      state = self._model.monitor(x)
      flagged = self._model.is_unknown(x, false_discovery=_FALSE_DISCOVERY)
      error = abs((state.unknown_share or 0) - _NEW_ROWS / _BATCH_ROWS)
      yield {
        "mixed": 1,
        "mixed alarms": state.alarm,
        "mixed called new": state.cause == "new classes",
        "share near": error <= _NEAR_THE_SHARE,
        "share error": error,
        "false discoveries": flagged[_NEW_ROWS:].sum() / max(flagged.sum(), 1),
      }

  def causes(self) -> Iterator[dict[str, float]]:
    """Yields what the alarms say of made drift, and of withheld classes."""
    batches = []
    for kind in _DRIFTS:
      rows = self._some(self._known, _BATCH_ROWS)
      batches.append(("drift", drift(self._rows(rows), self._y[rows], kind, self._rng)))
    for kind, share in [*_WITHHELD_SHARES.items()] * 2:
      new = self._unknown
      if kind == "one class":
        new = new[self._y[new] == self._rng.choice(self._y[new])]
      known = self._some(self._known, (1 - share) * _BATCH_ROWS)
      new = self._some(new, len(known) * share / (1 - share))
      batches.append(("new classes", self._rows(known, new)))
    for truth, x in batches:
      if x is not None and (cause := self._model.monitor(x).cause):
        verdict = {truth: "right", "unclear": "unclear"}.get(cause, "wrong")
        yield {f"{truth} alarms": 1, f"{truth} {verdict}": 1}


def _measure(config: Config, name: str) -> Iterator[runs.Record]:
  for seed in config.seed_range():
    (x, y), (x_test, y_test) = _parts(config, name, seed)
    known = table_sets.known_classes(name, y, seed)
    trains, seen = np.isin(y, known), np.isin(y_test, known)
    model = aosr.OpenSetClassifier(epochs=config.epochs or None, random_state=seed)
    model.fit(x[trains], y[trains])
    rng = np.random.default_rng(seed)
    traffic = Traffic(model, (x_test, y_test), seen, rng)
    counts: list[Any] = [{"runs": 1}, *traffic.clean(config.draws, name == _DRIFTED)]
    if name in (*TEXTS, *EMBEDDINGS):
      counts += traffic.sibling(config.draws, (x[~trains], y[~trains]))
    if config.measures != "alarms":
      odd, found = model.is_unknown(x_test), model.discover(x_test)
      unseen = ~seen & ~np.isin(y_test.astype(str), _NO_CLASS)
      counts += [judge(found.groups[odd], y_test[odd], unseen[odd]), marks(found, seen)]
      counts += [{"offered": not model.discover(x_test[seen]).summary.empty}]
      if name in TABLES:
        counts += [spoil(model, x_test[seen], rng)]
      if name == _DRIFTED:
        cause = model.monitor(x_test[y_test == "normal"]).cause
        counts += [{"normal flows called new": cause == "new classes"}]
      elif config.draws:
        counts += [*traffic.one_new_class(config.draws, odd), *traffic.causes()]
    sums = pd.DataFrame(counts, dtype=float).sum().to_dict()
    yield {"seed": seed, "method": "default"} | sums


def _table(cells: pd.DataFrame) -> str:
  lines = [["", *cells], ["---"] * (cells.shape[1] + 1), *cells.itertuples()]
  return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _tables(results: pd.DataFrame) -> dict[str, str]:
  counted = results.drop(columns=["set", "seed", "method"]).astype(float)
  kinds = dict.fromkeys((*TEXTS, *EMBEDDINGS), "all texts")
  kinds |= dict.fromkeys(PHOTOS, "all photos")
  names = results["set"]
  keys = (
    names,
    names.map(lambda name: kinds.get(name, "all tables")),
    lambda _: "all",
  )
  sums = pd.concat(counted.groupby(key, sort=False).sum() for key in keys)

  def ratio(part: str, whole: str, form: str) -> pd.Series:
    parts, wholes = (sums.get(name, 0 * sums["runs"]) for name in (part, whole))
    shares = parts / wholes.where(wholes > 0)
    return shares.map(form.format, na_action="ignore").fillna("")

  def count(whole: str) -> pd.Series:
    return sums.get(whole, 0 * sums["runs"]).map(lambda n: f" of {n:.0f}" if n else "")

  watched = pd.DataFrame(
    {
      name: ratio(part, whole, form) + count(whole)
      for name, (part, whole, form) in _WATCHED.items()
    }
  )
  if "classes" not in sums:
    return {"Watching": _table(watched.loc[:, (watched != "").any()])}
  cells = {
    "classes": sums["classes"].astype(int),
    "found": ratio("found", "classes", "{:.1%}"),
    "groups a class": ratio("groups", "classes", "{:.2f}"),
    "rows in its best group": ratio("coverage", "found", "{:.0%}"),
    "known rows alone give a group": ratio("offered", "runs", "{:.0%}"),
    "spoiled column named first": ratio("blamed", "spoiled", "{:.1%}"),
  }
  marked = sums[["known groups", "known marked", "new groups", "new marked"]].astype(
    int
  )
  summed = [name for name in sums.index if name.startswith("all")]
  return {
    "Discovering and explaining": _table(pd.DataFrame(cells)),
    "Marking moved classes": _table(marked[marked.index.isin([_DRIFTED, *summed])]),
    "Watching": _table(watched.loc[summed].T),
  }


def run(config: Config) -> None:
  """Measures each set on each seed."""
  with warnings.catch_warnings():
    warnings.simplefilter("ignore", UserWarning)  # Of the cells spoiled on purpose.
    measure = functools.partial(_measure, config)
    results = runs.results(
      config, measure, (*Config.sets, *EMBEDDINGS, *PHOTOS)
    ).reset_index(drop=True)
  harness.save_results(config, results, _tables(results))


if __name__ == "__main__":
  harness.main("discovery", PRESETS, run)
