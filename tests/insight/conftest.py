import numpy as np
import pandas as pd
import pytest

import aosr
from tests import samples

NAMES = ["Height", "weight (kg)", "age", "speed"]


def table(n, seed, classes=(0, 1, 2)):
  """The blobs in a user's units, with a column of categories and named classes."""
  x, y = samples.blobs(n, seed, classes)
  frame = pd.DataFrame(x * [1, 1000, 0.01, 1] + [0, 5e4, 0, 0], columns=NAMES)
  colors = np.where(y == 1, "Blue", "Red")
  return frame.assign(Color=colors), np.array(["ant", "bee", "cat", "new"])[y]


@pytest.fixture(scope="session")
def on_table():
  return aosr.OpenSetClassifier().fit(*table(600, 0))
