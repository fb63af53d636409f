"""A table written in any supported form reads back the same, or is refused."""

import csv
import html
import zipfile

import numpy as np
import pandas as pd
import pytest

from aosr import data, messages
from aosr.readers import delimited, records

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WORDS = ["ash", "é", "NA", "007", "x y", "a,b", "a;b", "a|b", '5"', '"hi" there', "=1"]
WORDS += ["one\ntwo", "a\rb", "it's", 'say, "so"', "#1", "a\tb", "back\\"]
MARKS = [(".", ""), (",", ""), (".", ","), (",", "."), (",", "\xa0"), (".", "'")]


def random_table(rng, words):
  rows = rng.choice([3, 30, 120])
  table = {"key": [f"{i:04}" for i in range(rows)]}
  for name in ["width", "größe", "mass kg"][: rng.integers(1, 4)]:
    low, high = sorted(10.0 ** rng.choice(8, 2, replace=False) / 10)
    values = rng.uniform(low, high, rows).round(rng.integers(5)) * rng.choice([1, -1])
    table[name] = np.where(rng.random(rows) < rng.choice([0, 0.1]), np.nan, values)
  table["note"] = rng.choice(rng.choice(words, 3), rows)
  return pd.DataFrame(table)[list(rng.permutation(list(table)))]


def write_workbook(table, path, above=()):
  def cell(value):
    if isinstance(value, str):
      text = html.escape(value).replace("\r", "&#13;")
      return f'<c t="inlineStr"><is><t>{text}</t></is></c>'
    return "<c/>" if np.isnan(value) else f"<c><v>{value!r}</v></c>"

  rows = [*above, list(table), *table.to_numpy(object).tolist()]
  sheet = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
  spec = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
  link = '<Relationships><Relationship Id="r" Type="{}" Target="{}"/></Relationships>'
  parts = {
    "_rels/.rels": link.format(f"{spec}/officeDocument", "xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": link.format(f"{spec}/worksheet", "worksheets/s.xml"),
    "xl/workbook.xml": f'<workbook xmlns:r="{spec}"><sheets>'
    '<sheet name="Trees" sheetId="1" r:id="r"/></sheets></workbook>',
    "xl/worksheets/s.xml": f"<worksheet><sheetData>{sheet}</sheetData></worksheet>",
  }
  with zipfile.ZipFile(path, "w") as archive:
    for name, text in parts.items():
      archive.writestr(name, text)


def write_parts(table, path):
  path.mkdir()
  (path / "_SUCCESS").touch()
  for i in range(11):
    part = table[len(table) * i // 11 : len(table) * (i + 1) // 11]
    part.iloc[:, :: -1 if i else 1].to_parquet(path / f"part-{i}.parquet")


def write_aligned(table, path):
  table = table.rename(columns={"mass kg": '"mass kg"'})
  path.write_text(table.to_string(index=False, float_format=str), "utf-8")


WRITERS = {
  "t.parquet": lambda table, path: table.to_parquet(path),
  "t.feather": lambda table, path: table.to_feather(path),
  "t.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
  "t.json.gz": lambda table, path: table.to_json(path, orient="records", indent=1),
  "t.xlsx": lambda table, path: write_workbook(table, path, [["Trees"], []]),
  "parts": write_parts,
  "aligned.txt": write_aligned,
}


def assert_same(found, table):
  assert list(found) == list(table)
  for name, column in table.items():
    if name in ("key", "note"):
      assert found[name].tolist() == column.tolist()
    else:
      np.testing.assert_allclose(found[name].to_numpy(float), column, rtol=1e-12)


@pytest.mark.parametrize("name", WRITERS)
def test_typed_and_aligned_forms(name, tmp_path, monkeypatch):
  monkeypatch.setattr(records, "CHUNK_ROWS", 50)
  for seed in range(5):
    words = WORDS[:4] if name == "aligned.txt" else WORDS
    table = random_table(np.random.default_rng(seed), words)
    path = tmp_path / f"{seed}{name}"
    WRITERS[name](table, path)
    assert_same(data.read_table(path, text=["key", "note"]), table)


def round_trip(seed, folder):
  """Returns whether a random text table is read without naming its decimal mark."""
  rng = np.random.default_rng(seed)
  table = random_table(rng, WORDS)
  mark, group = MARKS[rng.integers(len(MARKS))]
  delimiter = rng.choice([*",;\t|"])
  if group == "." and delimiter != ";":  # Elsewhere, 1.950 alone is taken for 1.95.
    table["share"] = 0.5
  signs = str.maketrans({",": group, ".": mark})
  typed = table.map(
    lambda v: v if isinstance(v, str) else f"{v:,}".removesuffix(".0").translate(signs),
    na_action="ignore",
  )
  path = folder / f"t.csv{rng.choice(['', '.gz', '.zip'])}"
  encoding = rng.choice(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
  end = rng.choice(["\n", "\r\n", "\r"])
  breaks = table["note"].str.contains("[\r\n]").any() and end != "\r\n"
  quoting = csv.QUOTE_ALL if breaks or rng.random() < 0.2 else csv.QUOTE_MINIMAL
  options = {"sep": delimiter, "lineterminator": end, "quoting": quoting}
  typed.to_csv(path, index=False, encoding=encoding, **options)
  told = {"text": ["key", "note"], "encoding": encoding.removesuffix("-sig")}
  assert_same(data.read_table(path, decimal=mark, **told), table)
  try:
    assert_same(data.read_table(path, **told), table)
  except messages.InputError as error:
    assert "decimal" in str(error)
    return False
  return True


@pytest.mark.parametrize("block", [700, 2**23])
def test_text_forms(block, tmp_path, monkeypatch):
  monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
  assert sum(round_trip(block + seed, tmp_path) for seed in range(30)) >= 24


@pytest.mark.parametrize("block", [100, 2**23])
def test_stray_quotes_never_cost_a_row_in_silence(
  block, tmp_path, monkeypatch, recwarn
):
  monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
  for seed in range(40):
    rng = np.random.default_rng(seed)
    rows = [[f"{i}", "1.5", "ok", "ash"] for i in range(30)]
    column = rng.choice([2, 3])
    for row in rng.integers(30, size=2):
      rows[row][column] = rng.choice(['"open', 'shut"', '"', '"a" b'])
    lines = ["key,width,note,kind", *map(",".join, rows)]
    (tmp_path / "t.csv").write_text("\n".join(lines) + "\n" * (seed % 2))
    recwarn.clear()
    try:
      count = len(data.read_table(tmp_path / "t.csv"))
    except messages.InputError as error:
      assert "line" in str(error)
    else:
      assert count == 30 or "join them" in str(recwarn.pop().message)
