"""One small model of each kind. `python -m tests.storage.kinds` saves them as fixtures.

Run it once for each new format version. A released version's files never change.
"""

import contextlib
import json
import pathlib
import shutil
import tempfile

import numpy as np
import pandas as pd
from scipy import sparse

import aosr
from aosr import archive
from tests import samples

FIXTURES = pathlib.Path(__file__).parent / "fixtures"
ENCODERS = {"module": samples.Mine(), "function": samples.four_pixels}
MODULE = {"encoder": ENCODERS["module"], "recipe": "published"} | samples.QUICK_IMAGES


def data(kind, **options):
  if kind in ("images", "module", "function", "pretrained"):
    return samples.stripes(**options)
  if kind.endswith("text"):
    return samples.sentences(**options)
  x, y = samples.blobs(**options)
  if kind == "signals":
    return np.sin(x[:, None, :2] + np.arange(12)[:, None] * (y[:, None, None] + 1)), y
  if kind == "sparse":
    return sparse.csr_matrix(np.c_[x, np.eye(1600)[np.arange(len(x)) % 9]]), y
  if kind == "gaps":
    x[::5, 1] = np.nan
    return pd.DataFrame(x, columns=[*"abcd"]), y
  if kind == "table":
    frame = pd.DataFrame(x[:, :3], columns=["a", "b", "é"])
    return frame.assign(c=np.where(x[:, 3] > 0, "up", "down")), np.array([*"wxyz"])[y]
  return x, y


def main():
  folder, scratch = FIXTURES / f"v{archive.VERSION}", pathlib.Path(tempfile.mkdtemp())
  folder.mkdir(parents=True)
  samples.write_dinov2(scratch)
  samples.write_minilm(scratch / "minilm")
  small = {"head_widths": (8,), "epochs": 60}
  fused = {"max_references": 24, "num_auxiliary": 32}
  kinds = {
    "table": fused | {"calibration": "per_class"},
    "gaps": fused,
    "signals": fused | {"encoder": "signals"},
    "dense": fused | small,
    "text": fused | {"encoder_weights": "minilm"},
    "tuned_text": fused | {"encoder_weights": "minilm", "encoder_epochs": 2},
    "theory": small | {"recipe": "theory", "known_rejection": None},
    "images": samples.QUICK_IMAGES | {"max_references": 24},
    "module": MODULE | {"work_dir": "work", "epochs": 300},
    "function": fused | {"encoder": ENCODERS["function"]},
    "pretrained": fused | {"encoder": "dinov2-small", "encoder_weights": "."},
  }
  expected = {}
  with contextlib.chdir(scratch):
    for kind, params in kinds.items():
      pool = data(kind, seed=2, classes=range(4))[0] if kind == "table" else None
      model = aosr.OpenSetClassifier(**params).fit(*data(kind), unlabeled=pool)
      model.save(folder / f"{kind}.aosr")
      x, _ = data(kind, n=8, seed=1, classes=range(4))
      found = model.predict_frame(x).to_dict("list")
      expected[kind] = {"x": np.asarray(x).tolist(), **found}
  shutil.copy(scratch / "work/encoder.checkpoint", folder)
  (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
  main()
