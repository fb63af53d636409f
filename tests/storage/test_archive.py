import errno
import io
import os
import pickle
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import aosr
from aosr import archive, atomic
from tests import samples


@pytest.fixture
def saved(fitted, tmp_path):
  fitted.save(tmp_path / "m.aosr")
  return tmp_path / "m.aosr"


def rewrite(path, change, resign=False):
  with zipfile.ZipFile(path) as file:
    members = {name: change(name, file.read(name)) for name in file.namelist()}
  if resign:
    del members["sha256"]
    members["sha256"] = archive._digest(members, members.get)
  with zipfile.ZipFile(path, "w") as file:
    for name, data in members.items():
      file.writestr(name, data)


def test_a_model_reopens_whole_and_saves_the_same_bytes(fitted, saved, tmp_path):
  model, (x, _) = aosr.load(saved), samples.blobs(50, seed=1, classes=range(4))
  assert model.predict_frame(x).equals(fitted.predict_frame(x))
  assert (model.get_params(), model.settings_) == (
    fitted.get_params(),
    fitted.settings_,
  )
  model.save(tmp_path / "again.aosr")
  assert (tmp_path / "again.aosr").read_bytes() == saved.read_bytes()


def _newer(path):
  rewrite(path, lambda _, data: data.replace(b'"version": 4', b'"version": 99'))


DAMAGE = {
  "truncated": (lambda p: p.write_bytes(p.read_bytes()[:-900]), "truncated"),
  "empty": (lambda p: p.write_bytes(b""), "not an aosr model"),
  "a pickle": (lambda p: p.write_bytes(pickle.dumps({})), "not an aosr model"),
  "a checkpoint": (lambda p: archive.write(p, "checkpoint", {}), "aosr-checkpoint"),
  "emptied": (lambda p: archive.write(p, "model", {}), "not a whole aosr model"),
  "newer": (_newer, "version 99.*Upgrade"),
  "altered": (
    lambda p: rewrite(p, lambda _, data: data.replace(b"overall", b"Overall")),
    "checksum",
  ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_bad_file_is_refused(saved, name):
  damage, message = DAMAGE[name]
  damage(saved)
  with pytest.raises(ValueError, match=message):
    aosr.load(saved)


def test_a_pickle_inside_the_file_is_not_run(saved, tmp_path):
  class Marker:
    def __reduce__(self):
      return os.mkdir, (str(tmp_path / "ran"),)

  np.save(buffer := io.BytesIO(), np.array([Marker()]))
  rewrite(saved, lambda n, data: buffer.getvalue() if "arrays" in n else data, True)
  with pytest.raises(ValueError, match="pickle"):
    aosr.load(saved)
  assert not (tmp_path / "ran").exists()


def test_a_full_disk_leaves_the_earlier_file(fitted, tmp_path, monkeypatch):
  def full(_):
    raise OSError(errno.ENOSPC, "No space left on device")

  atomic.write_text(path := tmp_path / "m.aosr", "earlier")
  monkeypatch.setattr(os, "fsync", full)
  with pytest.raises(OSError, match="No space.*m.aosr"):
    fitted.save(path)
  assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_kill_leaves_the_earlier_file(tmp_path):
  atomic.write_text(path := tmp_path / "m.aosr", "earlier")
  script = """
import os, sys
from aosr import atomic
with atomic.replacing(sys.argv[1]) as file:
  file.write(b"half"); file.flush(); os.kill(os.getpid(), 9)
"""
  child = subprocess.run([sys.executable, "-c", script, path], cwd=samples.ROOT)
  assert (child.returncode, path.read_text()) == (-9, "earlier")


def test_writing_installs_no_signal_handler(tmp_path):
  before = signal.getsignal(signal.SIGTERM)
  with atomic.replacing(tmp_path / "m.aosr"):
    assert signal.getsignal(signal.SIGTERM) is before
