"""Candidate classes among a batch's rejected rows, and a description of each."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction import text

from aosr import batching
from aosr.frozen import Frozen
from aosr.insight import alarms, explaining, grouping, phrasing, scanning

MOVED = "a known class that has moved"
_TYPICAL = 8
_MEMBERS_COMPARED = 1000
_MEMBERS_EXPLAINED = 40
_TEXTS_COMPARED = 20_000
_WORDS = 5
_LEAST_WORD_SHARE = 0.2


class Discovery(Frozen):
  """The groups that a batch's rejected rows form.

  Attributes:
    groups: `[n]` integers from 0; -1 for a row that is accepted, or rejected but in no
      group. Likely new classes come first, and among them the largest.
    summary: A row for each group: its `size`; `best_known`, the class that most of it
      is closest to; `moved`, whether it is probably a known class that has moved;
      `typical`, the positions of its most central rows; `columns`, up to three in which
      it is unlike the closest class; and `reason`, that in words.
  """

  groups: np.ndarray
  summary: pd.DataFrame


def discover(batch: scanning.Batch) -> Discovery:
  """Groups a scored batch's rejected rows."""
  found, groups = grouping.members(batch), np.full(len(batch), -1)
  closest = np.array([batch.by_class(rows).argmax() for rows in found], int)
  moved = alarms.Change(batch, None).have_moved(closest) if found else np.zeros(0, bool)
  order = np.argsort(moved, kind="stable")
  found, closest = [found[g] for g in order], closest[order]
  for group, rows in enumerate(found):
    groups[rows] = group
  tools = explaining.Comparer(batch.fitted), phrasing.Wording(batch.fitted)
  phrases = [_phrases(batch, rows, *tools) for rows in found]
  reasons = [list(said.values()) for said in phrases]
  if batch.texts is not None and found:
    for reason, words in zip(reasons, _words(batch.texts, groups), strict=True):
      reason += [f"words: {', '.join(words)}"] if words else []
  otherwise = "no column is unusual by itself" if tools[0].fields else ""
  summary = {
    "size": np.array([len(rows) for rows in found], int),
    "best_known": batch.fitted.classes[closest],
    "moved": moved[order],
    "typical": pd.Series([_typical(batch, rows) for rows in found], dtype=object),
    "columns": pd.Series([list(said) for said in phrases], dtype=object),
    "reason": pd.Series(["; ".join(r) or otherwise for r in reasons], dtype=object),
  }
  return Discovery(groups, pd.DataFrame(summary).rename_axis("group"))


def outcome(batch: scanning.Batch, found: Discovery) -> str:
  """Says how many rows were rejected, and how many of those are in groups."""
  said = f"Rejected {len(batch.rejected):,} of {len(batch):,} rows"
  if found.summary.empty:
    return f"{said}, and found no group among them."
  groups, grouped = len(found.summary), found.summary["size"].sum()
  said += (
    f". Of those, {grouped:,} form {groups:,} group{'s' * (groups > 1)}, and "
    f"{len(batch.rejected) - grouped:,} are scattered."
  )
  if moved := found.summary["moved"].sum():
    said += f" Probably {MOVED}: {moved:,} of the groups."
  return said


def _typical(batch: scanning.Batch, rows: np.ndarray) -> list[int]:
  """Returns the rows nearest to a group's median, with copies counted once."""
  rows = batching.sample(rows, _MEMBERS_COMPARED)
  scaled = batch.scaled[rows]
  distances = np.linalg.norm(scaled - np.median(scaled, axis=0), axis=1)
  return rows[np.unique(distances, return_index=True)[1][:_TYPICAL]].tolist()


def _phrases(
  batch: scanning.Batch,
  rows: np.ndarray,
  compare: explaining.Comparer,
  wording: phrasing.Wording,
) -> dict[Any, str]:
  """Returns the columns in which a group's middle value is unusual for its class.

  Those that raise its scores most come first.
  """
  closest = int(batch.by_class(rows).argmax())
  rows = batching.sample(rows, _MEMBERS_EXPLAINED)
  _, features, effects = compare(batch, rows)
  mean, said = effects.mean(axis=0), {}
  [responsible] = explaining.responsible(mean[None])
  for i in np.argsort(-mean, kind="stable"):
    field, values = wording.fields[i], wording.values(batch.x, rows, features, i)
    middle = np.sort(values)[len(rows) // 2]
    value = pd.Series(values).mode()[0] if field.categories else middle
    # Of a text, a list or a gap, nothing says what is usual.
    is_plain = not (field.opaque or value == "" or pd.isna(value))
    if not wording.is_usual(i, value, closest) and (is_plain or i in responsible):
      said[wording.name(i, value)] = wording.phrase(i, value, closest)
    if len(said) == explaining.MOST_NAMED:
      break
  return said


def _words(texts: np.ndarray, groups: np.ndarray) -> list[list[str]]:
  """Returns the words that are common in each group, and rarer outside it."""
  pools = np.arange(len(texts)), np.flatnonzero(groups >= 0)
  rows = np.union1d(*(batching.sample(pool, _TEXTS_COMPARED) for pool in pools))
  counter = text.CountVectorizer(binary=True, stop_words="english")
  try:
    holds = counter.fit_transform(texts[rows])
  except ValueError:  # The texts have no words.
    return [[] for _ in range(groups.max() + 1)]
  vocabulary, total = counter.get_feature_names_out(), holds.sum(axis=0).A1
  found = []
  for group in range(groups.max() + 1):
    member = groups[rows] == group
    count = holds[member].sum(axis=0).A1
    inside = count / max(member.sum(), 1)
    outside = (total - count) / max((~member).sum(), 1)
    telling = inside * np.log((inside + 0.01) / (outside + 0.01))
    best = np.argsort(-telling, kind="stable")[:_WORDS]
    found.append(vocabulary[best[inside[best] >= _LEAST_WORD_SHARE]].tolist())
  return found
