"""From texts to token ids, with a model's published tokenizer."""

import functools
import json
import warnings
from collections.abc import Iterable
from typing import Any

from aosr.notices import messages

# Only the start of a text is tokenized, so a huge one takes no longer than a long one.
CHARACTERS_PER_TOKEN = 40
_ENGLISH_VOCABULARY = 0.9  # At least this share of its tokens is ASCII.
_TOLERATED = 0.05  # The share of texts that may be unreadable without a warning.


class Tokenizer:
  """Splits texts into at most `max_tokens` ids, with the marks at both ends."""

  def __init__(self, definition: bytes, max_tokens: int) -> None:
    """Reads `definition`, the content of a `tokenizer.json`."""
    import tokenizers

    truncation = {"max_length": max_tokens, "strategy": "LongestFirst", "stride": 0}
    settings = json.loads(definition) | {"padding": None, "truncation": truncation}
    try:
      built: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
      # Since tokenizers 1.0, only a compiled one encodes.
      self._built = built.compile() if hasattr(built, "compile") else built
    except Exception as error:  # It raises nothing narrower.
      raise ValueError(f"its tokenizer cannot be read: {error}") from error
    self._unknown = settings["model"].get("unk_token")
    self._max_characters = CHARACTERS_PER_TOKEN * max_tokens

  def __call__(self, texts: Iterable[str]) -> list[list[int]]:
    starts = (text[: self._max_characters] for text in texts)
    # Half of a surrogate pair, as a cut emoji leaves, becomes a question mark.
    valid = [text.encode(errors="replace").decode() for text in starts]
    return [encoding.ids for encoding in self._built.encode_batch(valid)]

  @functools.cached_property
  def _foreign(self) -> set[int]:
    """An English vocabulary's ids for what it lacks, or spells letter by letter."""
    if self._unknown is None:
      return set()
    vocabulary = self._built.get_vocab()
    others = [token for token in vocabulary if not token.isascii()]
    if len(others) > (1 - _ENGLISH_VOCABULARY) * len(vocabulary):
      return set()
    letters = [token for token in others if token[-1].isalpha()]
    return {vocabulary[token] for token in (self._unknown, *letters)}

  def is_unreadable(self, ids: list[int]) -> bool:
    """Says whether the vocabulary is English, and most of a text is foreign to it."""
    words = ids[1:-1]
    return 2 * sum(token in self._foreign for token in words) > len(words)


def warn_if_unreadable(unreadable: int, total: int) -> None:
  """Points to the multilingual encoder, if enough of the texts need it."""
  if unreadable > _TOLERATED * total:
    # With no counts in it, the warning shows once for all the parts of a fit.
    warnings.warn(
      f"The text encoder reads English, and over {_TOLERATED:.0%} of these texts are "
      "mostly in a script that it cannot read. For other languages, fit with "
      f"{messages.option('encoder', 'minilm-multilingual')}.",
      stacklevel=1,
    )
