"""The migration of work folders of format versions 1 and 2.

A checkpoint resumes only under the settings that made it, and their defaults differed.
"""

import pathlib

from aosr import archive, hosts, recipes

_EPOCHS = recipes.Passes(usual_if_tiny=2, usual=1, steps=150, most=15)
_LAST_VERSION = 2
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
