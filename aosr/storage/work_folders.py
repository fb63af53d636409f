"""The migration of work folders of format versions 1 and 2.

A checkpoint resumes only under the settings that made it, and their defaults differed.
"""

import pathlib
import warnings

from aosr import archive, hosts, recipes
from aosr.training.checkpoints import Checkpoint

_EPOCHS = recipes.Passes(usual_if_tiny=2, usual=1, steps=150, most=15)
_LAST_VERSION = 2
_STAGES_OF_1 = "open-*.checkpoint"  # Each was named by a digest of computed floats.
_MARK = "defaults-of-version-2"  # It outlasts the checkpoint, which resuming rewrites.


def resumed(recipe: recipes.Recipe, rows: int) -> recipes.Recipe:
  """Returns the recipe with its work folder's defaults, for that many training rows."""
  if not (recipe.work_dir and recipe.fine_tune):
    return recipe
  mark, first = (
    pathlib.Path(recipe.work_dir, n) for n in (_MARK, "encoder.checkpoint")
  )
  if first.exists() and archive.read(first, "checkpoint")[0] <= _LAST_VERSION:
    mark.touch()
  if not hosts.total(mark.exists() and first.exists()):
    return recipe
  closed_set = recipes.ENCODER_EPOCHS.at(rows / recipes.ENCODER_BATCH, recipe.encoder)
  return recipe.with_defaults(
    encoder_epochs=closed_set,
    epochs=_EPOCHS.at(rows / recipe.batch_size, recipe.encoder),
    learning_rate=0.015,
    label_smoothing=0.1,
    mu=1.0 if recipe.risk == "auxiliary" else 0.2,
    tau=None,
  )


def rename_stage(checkpoint: Checkpoint) -> None:
  """Gives version 1's open-set stage its name, if just one file has its settings."""
  if hosts.index() > 0 or checkpoint.path.exists():
    return

  def matches(path: pathlib.Path) -> bool:
    run = archive.read(path, "checkpoint")[1]["run"]
    return all(run.get(key) == value for key, value in checkpoint.settings.items())

  found = list(filter(matches, checkpoint.path.parent.glob(_STAGES_OF_1)))
  if len(found) == 1:
    found[0].rename(checkpoint.path)
    warnings.warn(
      f"Resuming from {found[0].name}, now {checkpoint.path}. An earlier aosr saved "
      "it without the pool or the open-set settings; if you have changed those, "
      "delete it.",
      stacklevel=2,
    )
