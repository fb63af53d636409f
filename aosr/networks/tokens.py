"""From texts to token ids, with a model's published tokenizer."""

import functools
import json
import warnings
from collections.abc import Iterable
from typing import Any

from aosr import messages

# Only the start of a text is tokenized, so a huge one takes no longer than a long one.
_CHARACTERS_PER_TOKEN = 40
_ENGLISH_VOCABULARY = 0.9  # At least this share of its tokens is ASCII.
_TOLERATED = 0.05  # The share of texts that may be unreadable without a warning.


def shortened(ids: list[int], most: int) -> list[int]:
  """Cuts a text's ids to at most that many, and keeps its end mark."""
  return ids[:-1][: most - 1] + ids[-1:]


class Tokenizer:
  """Splits texts into at most `max_tokens` ids, with the marks at both ends."""

  def __init__(self, definition: bytes, max_tokens: int, prompt: str = "") -> None:
    """Reads `definition`, the content of a `tokenizer.json`."""
    import tokenizers

    settings = json.loads(definition) | {"padding": None, "truncation": None}
    try:
      built: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
      # Since tokenizers 1.0, only a compiled one encodes.
      self._built = built.compile() if hasattr(built, "compile") else built
    except Exception as error:  # It raises nothing narrower.
      raise ValueError(f"its tokenizer cannot be read: {error}") from error
    self._unknown = settings["model"].get("unk_token")
    self._max_tokens, self._prompt = max_tokens, prompt

  def split(self, texts: Iterable[str]) -> tuple[list[list[int]], list[bool]]:
    """Returns each text's ids, and whether its end was left unread."""
    texts, most = list(texts), self._max_tokens
    end = _CHARACTERS_PER_TOKEN * most
    # Half of a surrogate pair, as a cut emoji leaves, becomes a question mark.
    starts = [self._prompt + t[:end].encode(errors="replace").decode() for t in texts]
    whole = [self._built.encode(start).ids for start in starts]  # It starts no threads.
    cut = [len(i) > most or len(t) > end for i, t in zip(whole, texts, strict=True)]
    return [shortened(ids, most) for ids in whole], cut

  def __call__(self, texts: Iterable[str]) -> list[list[int]]:
    return self.split(texts)[0]

  @functools.cached_property
  def _foreign(self) -> set[int]:
    """An English vocabulary's ids for what it lacks, or spells letter by letter."""
    vocabulary = self._built.get_vocab() if self._unknown else {}
    others = [token for token in vocabulary if not token.isascii()]
    if len(others) >= (1 - _ENGLISH_VOCABULARY) * len(vocabulary):
      return set()
    letters = [token for token in others if token[-1].isalpha()]
    return {vocabulary[token] for token in (self._unknown, *letters)}

  def is_unreadable(self, ids: list[int]) -> bool:
    """Says whether the vocabulary is English, and most of a text is foreign to it."""
    words = ids[1:-1]
    return 2 * sum(token in self._foreign for token in words) > len(words)


def standalone(definition: bytes, max_tokens: int, prompt: str) -> str:
  """Returns a `tokenizer.json` that by itself trims, prompts, cuts and pads texts."""
  settings = json.loads(definition)
  steps: list[Any] = [{"type": "Strip", "strip_left": True, "strip_right": True}]
  steps += [{"type": "Prepend", "prepend": prompt}] if prompt else []
  steps += [settings["normalizer"]] if settings.get("normalizer") else []
  settings["normalizer"] = {"type": "Sequence", "normalizers": steps}
  settings["truncation"] = {
    "direction": "Right",
    "max_length": max_tokens,
    "strategy": "LongestFirst",
    "stride": 0,
  }
  # The graph ignores whatever is masked, so any id will do.
  settings["padding"] = {
    "strategy": "BatchLongest",
    "direction": "Right",
    "pad_id": 0,
    "pad_type_id": 0,
    "pad_token": "[PAD]",
  }
  return json.dumps(settings, ensure_ascii=False)


class CutTextsWarning(messages.Tally):
  """`counts` has how many texts were "cut", of "all" that were encoded."""

  def __str__(self) -> str:
    cut, total = self.counts["cut"], self.counts["all"]
    return (
      f"{cut:,} of {total:,} texts ({cut / total:.1%}) are longer than the encoder "
      "reads, so only their starts count. Shorten or split them, if the rest matters."
    )


def warn(total: int, cut: int, unreadable: int) -> None:
  """Warns if some of `total` texts were cut, or many need the multilingual encoder."""
  if cut:
    warnings.warn(CutTextsWarning({"cut": cut, "all": total}), stacklevel=1)
  if unreadable > _TOLERATED * total:
    # With no counts in it, the warning shows once for all the parts of a fit.
    warnings.warn(
      f"The text encoder reads English, and over {_TOLERATED:.0%} of these texts are "
      "mostly in a script that it cannot read. For other languages, fit with "
      f"{messages.option('encoder', 'minilm-multilingual')}.",
      stacklevel=1,
    )
