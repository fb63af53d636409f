"""Four CPU devices, strict broadcasting in the core's tests, and no network."""

import gc
import os
import socket

import jax
import numpy as np
import pytest
import threadpoolctl
from absl import flags
from jax._src import compiler

import aosr
from aosr import devices
from aosr.evaluation import networks
from tests import samples

# With one device, chex would skip its pmap variants rather than fail them.
jax.config.update("jax_platforms", os.environ.setdefault("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", 4)
# Tests are mostly compilation, so workers, subprocesses and later runs share a cache.
for _name, _value in {
  "jax_compilation_cache_dir": str(samples.ROOT / ".pytest_cache/compiled"),
  "jax_persistent_cache_min_compile_time_secs": 0.0,
  "jax_disable_most_optimizations": True,
  "jax_include_full_tracebacks_in_locations": False,
}.items():
  jax.config.update(_name, _value)
  os.environ[_name.upper()] = str(_value)
# XLA's earlier code generator compiles three times faster. Newer versions may lack it.
_EMITTERS = "xla_cpu_use_fusion_emitters"
if jax.__version_info__ < (0, 11):
  os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --{_EMITTERS}=false"
os.environ |= {"HF_HUB_OFFLINE": "1", "NO_GCE_CHECK": "true"}
# The workers fill the cores already.
threadpoolctl.threadpool_limits(1)
os.environ["OMP_NUM_THREADS"] = "1"
# Simulated devices wait for each other at every step, so tests must ask for them.
_ALL_DEVICES, devices.local = devices.local, lambda: _ALL_DEVICES()[:1]


def pytest_configure(config):
  flags.FLAGS.mark_as_parsed()


def pytest_collection_finish(session):
  gc.freeze()  # Or each collection would walk through all the libraries' objects.
  gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def brief_baselines(monkeypatch):
  """The baselines' network needs few steps for the tests' few classes."""
  monkeypatch.setattr(networks, "_LEAST_STEPS", 150)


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
def fitted():
  """The default recipe on three blobs. Copy it before changing it."""
  return aosr.OpenSetClassifier().fit(*samples.blobs())


@pytest.fixture
def optimized(monkeypatch):
  """Compiles as users do, with XLA's optimiser and its usual code generator."""
  usual = compiler.get_compile_options

  def options(*args, **kwargs):
    found = usual(*args, **kwargs)
    found.env_option_overrides = [*found.env_option_overrides, (_EMITTERS, True)]
    return found

  if _EMITTERS in os.environ.get("XLA_FLAGS", ""):
    monkeypatch.setattr(compiler, "get_compile_options", options)
  jax.clear_caches()
  jax.config.update("jax_disable_most_optimizations", False)
  yield
  jax.config.update("jax_disable_most_optimizations", True)
  jax.clear_caches()  # Or later tests would reuse programs that round differently.


@pytest.fixture
def four_devices(monkeypatch):
  if not devices.is_cpu():
    pytest.skip("The four devices are simulated on a CPU.")
  monkeypatch.setattr(devices, "local", _ALL_DEVICES)


@pytest.fixture
def rng():
  return np.random.default_rng(0)
