"""Four CPU devices, strict broadcasting in the core's tests, and no network."""

import os
import socket

import jax
import numpy as np
import pytest
from absl import flags

import aosr
from aosr.learning import devices
from tests import samples

# With one device, chex would skip its pmap variants rather than fail them.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
# Tests are mostly compilation, of programs too small to be worth optimising.
jax.config.update("jax_disable_most_optimizations", True)
os.environ |= {"HF_HUB_OFFLINE": "1", "NO_GCE_CHECK": "true", "JAX_PLATFORMS": "cpu"}
# Simulated devices wait for each other at every step, so tests must ask for them.
_ALL_DEVICES, devices.local = devices.local, lambda: _ALL_DEVICES()[:1]


def pytest_configure(config):
  flags.FLAGS.mark_as_parsed()


@pytest.fixture(autouse=True, scope="session")
def shared_compilations(tmp_path_factory):
  """Lets workers and subprocesses reuse each other's compiled programs."""
  base = tmp_path_factory.getbasetemp()
  folder = str(
    (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
  )
  settings = {
    "compilation_cache_dir": folder,
    "persistent_cache_min_compile_time_secs": 0.05,
  }
  for name, value in settings.items():
    jax.config.update(f"jax_{name}", value)
    os.environ[f"JAX_{name.upper()}"] = str(value)
  os.environ |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
  resolve = socket.getaddrinfo

  def guarded(host, *args, **kwargs):
    assert host in ("127.0.0.1", "localhost", "::1", None), (
      f"A test reached for {host}."
    )
    return resolve(host, *args, **kwargs)

  monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def fitted(shared_compilations):
  """The default recipe on three blobs. Copy it before changing it."""
  return aosr.OpenSetClassifier(epochs=40).fit(*samples.blobs())


@pytest.fixture
def four_devices(monkeypatch):
  monkeypatch.setattr(devices, "local", _ALL_DEVICES)


@pytest.fixture
def rng():
  return np.random.default_rng(0)
