"""The tables and the chart that sum up a comparison."""

from collections.abc import Collection, Mapping

import pandas as pd
from matplotlib import figure

from aosr.evaluation import comparison
from experiments import harness

RECIPES = ("default", "theory", "theory_smoothed", "published")
_ABLATIONS = ("mu=0", "no weights")
OURS = (*RECIPES, *_ABLATIONS, "final_neighbor", "from_scratch", "keep_rows", "guarded")
FORESTS = ("random_forest", "extra_trees")
TREES = (*FORESTS, "boosting")
_TITLES = {
  "auroc": "AUROC",
  "aupr": "AUPR",
  "closed_set_accuracy": "Closed-set accuracy",
}
_TITLES_AT_A_RATE = {
  "macro_f1": "Macro-F1",
  "measured_known_rejection": "Known rejection",
  "unknown_recall": "Unknowns caught",
  "possible_recall": "Unknowns that the test rows' own threshold would catch",
}


def _by_seed(results: pd.DataFrame, metric: str) -> pd.DataFrame:
  """Returns a row for each unknown set and seed, and a column for each method."""
  return results.pivot_table(metric, ["unknowns", "seed"], "method", sort=False)


def _mean_over_sets(values: pd.Series) -> pd.Series:
  """Returns each seed's mean, for the seeds that every set has."""
  return values.unstack("unknowns").dropna().mean(axis=1)


def gaps(results: pd.DataFrame, metric: str, rivals: Collection[str]) -> str:
  """Returns a table of the default beside each set's best rival.

  The best rival is the one with the highest mean over the reported seeds, which
  favours the rivals. The gap's error is that of the differences within seeds.
  """
  pairs, names = {}, {}
  for name, runs in _by_seed(results, metric).groupby("unknowns", sort=False):
    means = runs[runs.columns.intersection(list(rivals))].mean().dropna()
    if len(means):
      names[name] = means.idxmax()
      both = runs[["default", names[name]]].set_axis(["default", "rival"], axis=1)
      pairs[name] = both.dropna().assign(gap=both["default"] - both["rival"])
  lines = [(name, names[name], pair) for name, pair in pairs.items()]
  if len(pairs) > 1:
    means = pd.concat(pairs.values()).apply(_mean_over_sets)
    lines.append((f"mean of {len(pairs)}", "each set's best", means))
  cell = comparison.mean_and_error
  return comparison.markdown(
    ["set", "default", "best rival", "its value", "gap"],
    [
      [name, cell(p["default"]), rival, cell(p["rival"]), cell(p["gap"], "+")]
      for name, rival, p in lines
    ],
  )


def with_mean(results: pd.DataFrame) -> pd.DataFrame:
  """Adds the mean over sets, for each method and seed that ran on all of them."""
  count = results["unknowns"].nunique()
  runs = results.groupby(["method", "seed", "known_rejection"], sort=False)
  means = runs.mean(numeric_only=True)[runs.size() == count].reset_index()
  return pd.concat([results, means.assign(unknowns="mean")]) if count > 1 else results


def changes(results: pd.DataFrame, metric: str) -> str:
  """Returns a table of each method's difference from the default, within seeds."""
  values = _by_seed(results, metric)
  differences = values.drop(columns="default").sub(values["default"], axis=0)
  lines = [
    [name, *(comparison.mean_and_error(runs[m].dropna(), "+") for m in runs)]
    for name, runs in differences.groupby("unknowns", sort=False)
  ]
  return comparison.markdown(["set", *differences], lines)


def paired(results: pd.DataFrame) -> dict[str, str]:
  """Returns each method's AUROC less the default's, with a 95% interval over seeds."""
  if "default" not in set(results["method"]) or results["method"].nunique() == 1:
    return {}
  found = comparison.paired_differences(results, "auroc")
  lines = [
    [r.unknowns, r.method, f"{r.difference:+.4f}", f"{r.low:+.4f} to {r.high:+.4f}"]
    for r in found.drop_duplicates(["unknowns", "method"]).itertuples()
  ]
  header = ["set", "method", "difference", "95% interval"]
  return {"AUROC less the default's": comparison.markdown(header, lines)}


def leads(results: pd.DataFrame) -> dict[str, str]:
  """Returns the default's gaps to the best baseline and to the better forest."""
  methods, tables = set(results["method"]), {}
  if "default" in methods and (baselines := methods - set(OURS)):
    tables["AUROC against the best baseline"] = gaps(results, "auroc", baselines)
  if "default" in methods and methods & set(FORESTS):
    title = "Closed-set accuracy against the better forest"
    tables[title] = gaps(results, "closed_set_accuracy", FORESTS)
  return tables


def metric_tables(results: pd.DataFrame, sets_in_rows: bool) -> dict[str, str]:
  """Returns a table for each metric, and for each rate where the rate matters."""
  axes = ("set", "method") if sets_in_rows else ("method", "set")
  results = results.assign(set=results["unknowns"])
  tables = {
    title: comparison.table(results, metric, *axes) for metric, title in _TITLES.items()
  }
  for rate, runs in results.groupby("known_rejection"):
    for metric, title in _TITLES_AT_A_RATE.items():
      tables[f"{title} at {rate:.0%}"] = comparison.table(runs, metric, *axes)
  return tables


def save(
  config: harness.Config, results: pd.DataFrame, tables: Mapping[str, str]
) -> None:
  """Writes the records, the tables, and a chart of the default's AUROC among others."""
  harness.save_results(config, results, tables)
  means = results.pivot_table("auroc", "unknowns", "method", sort=False)
  fig = figure.Figure((7, 1.2 + 0.28 * len(means)), layout="constrained")
  axes = fig.subplots()
  others = means.drop(columns="default", errors="ignore")
  for i, name in enumerate(others):
    label = None if i else "other methods"
    axes.plot(others[name], means.index, "o", color="0.6", alpha=0.6, label=label)
  if "default" in means:
    axes.plot(means["default"], means.index, "D", color="C3", label="aosr's default")
  axes.set(xlabel="AUROC")
  axes.invert_yaxis()
  axes.grid(alpha=0.3)
  fig.legend(loc="outside upper center", ncols=2, frameon=False)
  harness.save_figure(config, "auroc", fig)
