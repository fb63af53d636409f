"""An ONNX graph finds the category that Python finds, however a cell is spelt."""

import unicodedata

import ndonnx as ndx
import numpy as np
import onnxruntime
import pytest

from aosr.inputs import kind, spelling
from aosr.storage import onnx_graphs

WORDS = [
  *["İzmir", "ıi", "50 m²", "Großau", "New\xa0Town", "ΟΔΟΣ", "Ёлка", "ǅ", "ﬁne", "№ 5"],
  *["東京", "ｶﾞｷﾞ", "서울", "Việt", "مُحَمَّد", "שָּׁלוֹם", "हिन्दी", "น้ำ", "👩‍🔬", "56 ㎡"],
  *["a.b (c)", "[x]|\\", "<b>", "a\nb", "^$", "-", "+", ".", "NA", "Aa", "AA", "aa"],
  *[
    "007",
    "7",
    "12",
    "-3",
    "0",
    "1",
    "true",
    "FALSE",
    "0.50",
    ".25",
    "1e-05",
    "1200",
    "٣",
  ],
  "12345678901234567890123456789012",
]
CHANGES = [
  *[str.upper, str.lower, str.title, str.swapcase, str.casefold],
  *[lambda t, f=f: unicodedata.normalize(f, t) for f in ("NFC", "NFD", "NFKC", "NFKD")],
  *[f.format for f in (" {}\t", "\u3000{}\x85", "{}.0", "{},00", "{}0", "0{}", "{}.")],
  *[f.format for f in ("+{}", "-{}", "{}e0", "{}E+01", "{}\u0301\u0323", "{}x")],
  lambda text: text[:-1],
  lambda text: "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text),
]


def spellings(rng, words, count):
  """Returns the words as they are, and others made by a few random changes."""
  found = list(words)
  for text in rng.choice(np.array(words, object), count):
    for change in rng.choice(CHANGES, rng.integers(1, 4)):
      text = change(text)
    found.append(text)
  return found


def in_onnx(names, texts):
  cells = ndx.argument(shape=("n",), dtype=ndx.utf8)
  places = onnx_graphs._places(kind.Column("a", names[0], names), cells)
  graph = ndx.build({"cells": cells}, {"places": places})
  session = onnxruntime.InferenceSession(graph.SerializeToString())
  return session.run(None, {"cells": np.array(texts, object)})[0].tolist()


@pytest.mark.parametrize("seed", range(4))
def test_the_patterns_find_what_python_finds(seed):
  rng = np.random.default_rng(seed)
  words = [word for word in WORDS if not seed or rng.random() < 0.6]
  names = list(spelling.categories(dict.fromkeys(words, 9)))
  find = spelling.category_finder(names)
  texts = [*spellings(rng, WORDS, 4000), "1.2E3", "0.00001", "5e-1", ".0", "-0"]
  expected = [find(text.strip()) for text in texts]
  assert dict(zip(texts, in_onnx(names, texts), strict=True)) == dict(
    zip(texts, expected, strict=True)
  )
  assert sorted(map(find, words)) == list(range(len(words)))
  assert set(expected) == set(range(kind.Column.GAP, len(names)))
