import pytest

from aosr import messages


@pytest.fixture
def cached():
  """Calls a model's `load`, or skips the test if the hub's cache lacks its files."""

  def call(load):
    try:
      return load()
    except messages.InputError as error:
      if "Could not download" not in str(error):
        raise
      return pytest.skip("Load this model once outside the tests, to cache it.")

  return call
