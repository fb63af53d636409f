import copy
import io
import re

import numpy as np
import pytest

from aosr import evaluation
from tests import samples

X, Y = samples.blobs(200, seed=1, classes=range(4))
HOSTILE = np.array(["<script>alert(1)</script>", r"$\bad{$", '"><img src=x>', "new"])


def test_the_page_is_self_contained_and_labels_stay_text(fitted, tmp_path):
  model = copy.copy(fitted)
  model.classes_, model.unknown_label_ = HOSTILE[:3], "unknown"
  evaluation.write_report(tmp_path / "r.html", model, X, HOSTILE[Y], title="<b>")
  page = (tmp_path / "r.html").read_text()
  assert "&lt;script&gt;" in page
  assert not re.search("<script|<b>|<img src=x|http", page)
  assert page.count('src="data:image/png') == page.count(' src="') == 4
  assert f"{evaluation.auroc(Y == 3, model.unknown_score(X)):.3f}" in page


def test_each_unseen_label_has_its_recall_and_mistakes_are_explained(fitted, tmp_path):
  x = np.concatenate([X, X[Y == 0][:10], X[Y == 1][:1] + [0, 0, 0, 50]])
  y = np.concatenate([Y, np.full(10, 7), [1]])
  evaluation.write_report(tmp_path / "r.html", fitted, x, y)
  page, rejected = (tmp_path / "r.html").read_text(), fitted.is_unknown(x)
  for label, rows in ((3, 50), (7, 10)):
    recall = rejected[y == label].mean()
    assert f"<tr><td>{label}</td><td>{rows}</td><td>{recall:.1%}</td>" in page
  why = fitted.explain(x[-1:]).iloc[0]
  assert f"<td>position {why['nearest']}</td><td>{why['reason']}</td>" in page


@pytest.mark.parametrize("drift", [0, 3])
def test_a_broken_promise_comes_first(fitted, tmp_path, drift):
  evaluation.write_report(tmp_path / "r.html", fitted, X + [0, 0, 0, drift], Y)
  first = (tmp_path / "r.html").read_text().split("</h1>")[1].split("</p>")[0]
  assert ("exceeds the promised 5%" in first) == bool(drift)


@pytest.mark.parametrize("kept", [Y < 3, Y == 3], ids=["no unknowns", "no known rows"])
def test_the_page_works_with_one_kind_of_row(fitted, tmp_path, kept):
  evaluation.write_report(tmp_path / "r.html", fitted, X[kept], Y[kept])
  assert "needs both known and unknown" in (tmp_path / "r.html").read_text()


def test_many_classes_show_the_worst_and_lose_no_row():
  truth = np.arange(300) % 150
  said = np.where(np.arange(300) == 149, -1, truth)
  axes = evaluation.plot_confusion(truth, said, range(150)).axes[0]
  assert sum(int(text.get_text()) for text in axes.texts) == 300
  assert "149" in [tick.get_text() for tick in axes.get_yticklabels()]
  fig = evaluation.plot_class_rejection(truth, said, range(150), rate=0.05)
  assert [bar.get_width() for bar in fig.axes[0].patches] == [0.5] + [0] * 24
  fig.savefig(io.BytesIO())
