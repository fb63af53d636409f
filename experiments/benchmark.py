"""Times aosr and its peers, each job in a fresh process. Use a quiet machine."""

import concurrent.futures
import dataclasses
import multiprocessing
import resource
import sys
import time
from typing import Any

import jax
import pandas as pd

from aosr import progress
from experiments import cold_starts, harness, workloads

_LONG_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """Each row's job runs cold, and then warm.

  Attributes:
    only: Keeps the rows whose name holds this text. One is named "cold starts".
    scale: Multiplies every size.
    repeats: Warm runs of each short job.
    small_fits: How many fits of different shapes show whether memory levels off.
  """

  only: str = ""
  scale: float = 1.0
  repeats: int = 3
  small_fits: int = 100

  def rows(self, count: int) -> int:
    """Returns `count`, scaled."""
    return max(round(count * self.scale), min(count, 200))


PRESETS = {"cpu": Config(), "paper": Config(repeats=7)}
# For each row, our job and the peer's: a function of `workloads`, then its arguments.
CASES: dict[str, dict[str, tuple[Any, ...]]] = {
  **{
    f"select_kulsif, d = {d}": {
      "aosr": ("selected", d, False),
      "densratio": ("selected", d, True),
    }
    for d in (2, 5, 10)
  },
  "select_kulsif, d = 2, S shifted": {
    "aosr": ("selected", 2, False, 0.5),
    "densratio": ("selected", 2, True, 0.5),
  },
  "weights, rank 256": {
    "aosr": ("weights", 256),
    "isolation forest": ("weights", None),
  },
  "weights, rank 1,024": {"aosr": ("weights", 1024), "float32 matmul": ("matmul",)},
  "exact solve": {"aosr": ("exact", False), "SciPy": ("exact", True)},
  "fit on Letter": {
    "aosr": ("letter_fit", False),
    "MLPClassifier": ("letter_fit", True),
  },
  "predict 1,000,000 rows": {
    "aosr": ("letter_predict", False),
    "NearestNeighbors": ("letter_predict", True),
  },
  **{
    f"Letter beside a forest: {title}": {
      "aosr": ("beside_a_forest", False, predicts),
      "random forest": ("beside_a_forest", True, predicts),
    }
    for title, predicts in (("fit", False), ("predict 200,000 rows", True))
  },
  **{
    f"32 small fits, {title}": {
      "aosr": ("small_fits", False, own_solve),
      "loop": ("small_fits", True, own_solve),
    }
    for title, own_solve in (("one solve", False), ("a solve each", True))
  },
  "scale: 60,000 x 10, m = 240,000": {"aosr": ("large_fit", 60_000, 10, 10, 240_000)},
  "scale: 100,000 x 64": {"aosr": ("large_fit", 100_000, 64, 10)},
  "scale: 1,000,000 x 64": {"aosr": ("large_fit", 1_000_000, 64, 10)},
  "scale: 20,000 x 1,024, 1,000 classes": {"aosr": ("large_fit", 20_000, 1024, 1000)},
}


def measure(config: Config, name: str, *arguments: Any) -> dict[str, Any]:
  """Runs one job cold, then warm unless it is long. Set-up is not timed."""
  work, describe = getattr(workloads, name)(config, *arguments)
  times: list[float] = []
  while not times or (len(times) <= config.repeats and sum(times) < _LONG_SECONDS):
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    times.append(time.perf_counter() - start)
  peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
  return {
    "cold_seconds": times[0],
    "warm_seconds": min(times[1:], default=None),
    "peak_gigabytes": peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024),
    "result": describe(result),
  }


def run(config: Config) -> None:
  """Measures each chosen row."""
  jobs = [
    (w, by, job) for w, c in CASES.items() if config.only in w for by, job in c.items()
  ]
  starts = config.only in "cold starts"
  if not jobs and not starts:
    raise ValueError(f"--only={config.only} matches none of: {'; '.join(CASES)}.")
  records = []
  lines = ["| Work | By | Cold, s | Warm, s | Peak, GB | Result |", "|" + " --- |" * 6]
  spawn = multiprocessing.get_context("spawn")
  with progress.bar("Benchmark", len(jobs)) as bar:
    for work, by, job in jobs:
      with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
        found = process.submit(measure, config, *job).result()
      records.append({"work": work, "by": by, **found})
      cells = [
        f"{v:.2f}" if isinstance(v, float) else v or "" for v in records[-1].values()
      ]
      lines.append(f"| {' | '.join(cells)} |")
      bar.update()
  tables = {"Time and memory": "\n".join(lines)} if jobs else {}
  if starts:
    more, tables["Cold starts"] = cold_starts.table(config)
    records += more
  harness.save_results(config, pd.DataFrame(records), tables)


if __name__ == "__main__":
  harness.main("benchmark", PRESETS, run)
