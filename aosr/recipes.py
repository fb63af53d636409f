"""`Recipe`: every setting of a fit, from the estimator's arguments and the data."""

import dataclasses
import numbers
from typing import Any, Self

import numpy as np
from sklearn import utils

from aosr import hosts, messages, parts
from aosr.detector import references, terms
from aosr.detector.calibration import Rule
from aosr.frozen import Frozen
from aosr.networks import registry
from aosr.parts import Part

ENCODER_BATCH = 128
ENCODER_RATE = 0.03
# The fused score's terms with their weights, by the head.
KERNEL_TERMS = {"residual": 1.0, "distance": 1.0, "coded_distance": 1.0}
_DENSE_TERMS = {"head": 1, "distance": 2, "coded_distance": 1, "hidden_distance": 1.5}
_PAPER_TERMS = {"head": 1.0, "distance": 1.0, "margin": 1.0}
_IMAGE_TERMS = {"head": 1, "logit_margin": 0.5, "distance": 3, "coded_distance": 3}
# Among images that look alike, distances say little, so they count only if high.
_IMAGE_FLOORS = {"distance": 1.5, "coded_distance": 1.5}
KERNEL_AUXILIARY = 512
# Whoever sets one of these wants a dense head, in place of the closed form.
_OF_A_NETWORK = "head_widths", "epochs", "learning_rate", "batch_size", "feedback_gain"


class Growth(Frozen, eq=True):
  """A default that grows with n: `base + per_row * n`, from `least` to `most`."""

  base: float
  per_row: float
  least: float = 0
  most: float = np.inf

  def at(self, rows: float) -> float:
    """Returns the value for n rows."""
    return float(np.clip(self.base + self.per_row * rows, self.least, self.most))


class Passes(Frozen, eq=True):
  """A network's epochs: the `usual` ones, or on few images `steps`, up to `most`."""

  usual_if_tiny: float
  usual: float
  steps: int
  most: float

  def at(self, steps_per_epoch: float, encoder: Part | None) -> float:
    """Returns the number of epochs."""
    usual = self.usual_if_tiny if encoder == "tiny" else self.usual
    return max(usual, min(self.most, self.steps / steps_per_epoch))


_HEAD_STEPS = Growth(1200, 1 / 50)
_CODED_STEPS = Growth(400, 1 / 4), Growth(2000, 1 / 50)  # Whichever is fewer.
_CODED_AUXILIARY = Growth(0, 2**23, 1024, 16_384)  # Of one over the width.
_PUBLISHED_STEPS = Growth(0, 27, 4000, 50_000)  # Of n over the batch size.
_AUXILIARY_ROWS = Growth(0, 3, 16_384, 240_000)
_AUXILIARY_IMAGES = Growth(0, 1 / 2, 3072, 100_000)
ENCODER_EPOCHS = Passes(usual_if_tiny=3, usual=9, steps=400, most=40)
# Under the proxy risk, the closed-set stage only gives KuLSIF some features to work on.
_WARM_UP_EPOCHS = Passes(usual_if_tiny=0.5, usual=1, steps=55, most=5)
_FINE_TUNING_EPOCHS = Passes(usual_if_tiny=4.5, usual=9, steps=495, most=50)


def choices(scoring: Any) -> list[Any]:
  """Returns the parts of `scoring`. A user's function alone joins the fused terms."""
  if isinstance(scoring, tuple | list):
    return list(scoring)
  return ["fused", scoring] if callable(scoring) else [scoring or "fused"]


_PAPER = {
  "sampler": "box",
  "scaling": "standard",
  "scoring": "head",
  "label_smoothing": 0.0,
}
_AUTHORS = {
  "weighting": "isolation_forest",
  "feedback_gain": 0.1,
  "learning_rate": 1e-3,
  "batch_size": 32,
  "head_widths": (64, 64, 32, 32, 16, 16, 8, 8),
}
RECIPES: dict[str, dict[str, Any]] = {
  "default": {"coded": True, "head_widths": (128, 128)},
  "theory": _PAPER | {"weighting": "kulsif"},
  "published": _PAPER | _AUTHORS,
}
_FINE_TUNING = {
  "sampler": "image",
  "fine_tune": True,
  "coded": False,
  "learning_rate": ENCODER_RATE,
  "label_smoothing": 0.0,
  "mu": 0.07,
}
# Rotated objects lie about as near the references as new known ones do. A lower tau
# would keep only the oddest, which teach nothing of near unknowns.
_IMAGE_TAU = 1.0
_DROP_FRACTION = 0.1


class Recipe(Frozen, eq=True, kw_only=True):
  """`OpenSetClassifier` documents its fields, but for these.

  Attributes:
    fine_tune: Whether the proxy risk trains a whole image network.
    coded: Whether the head sees the codes of the columns.
    closed_form: Whether that head is a kernel regression, and no network.
    name: What `recipe=` calls it.
    seed: The source of all randomness.
    rule: The promised rate.
    given: The parts that the user set.
  """

  sampler: Part = "mixture"
  weighting: Part = "distance_kulsif"
  risk: Part = "proxy"
  encoder: Part | None = None
  scaling: str = "robust"
  scoring: Any = "fused"
  num_auxiliary: int = 0
  tau: float | None = None
  beta: float | None = None
  mu: float = 1.0
  feedback_gain: float | None = None
  drop_fraction: float | None = None
  head_widths: tuple[int, ...] = (192, 192)
  epochs: float = 0.0
  encoder_epochs: float | None = None
  label_smoothing: float = 0.1
  learning_rate: float = 6e-3
  batch_size: int = 128
  max_references: int = references.MAX_REFERENCES
  mirror: bool | None = None
  fine_tune: bool = False
  coded: bool = False
  closed_form: bool = False
  name: str = "default"
  seed: int = 0
  rule: Rule = Rule(0.05, per_class=False)
  given: frozenset[str] = frozenset()
  calibration_fraction: float | None = None
  independent: bool = False
  keep_rows: bool = False
  classifier: Any = None
  probabilities: str | None = None
  encoder_weights: Any = None
  work_dir: Any = None

  @classmethod
  def of(cls, params: dict[str, Any], kind: Any) -> Self:
    """Lays the estimator's arguments over their recipe, for a `Kind` of input.

    Raises:
      ValueError: If a value is impossible, or would be ignored.
    """
    name = params["recipe"]
    if not isinstance(name, str) or name not in RECIPES:
      option, known = messages.option("recipe"), ", ".join(RECIPES)
      raise messages.InputError(f"{option} must be one of {known}, not {name!r}.")
    chosen = params | kind.defaults()
    given = {n: chosen[n] for n in (*PARTS, *_CHECKED) if chosen[n] is not None}
    for part, value in given.items():
      if not (part == "encoder" and value == kind.name):
        parts.check(part, value)
    if "head_widths" in given:
      given["head_widths"] = tuple(map(int, given["head_widths"]))
    recipe = cls(
      **_usual(name, given) | given | {n: chosen[n] for n in _PASSED_ON},
      name=name,
      seed=_seed(params["random_state"]),
      rule=Rule.of(params["known_rejection"], params["calibration"]),
      given=frozenset(given),
    )
    recipe._check(params, kind)
    return recipe

  def _check(self, params: dict[str, Any], kind: Any) -> None:
    trained = registry.is_trained(self.encoder)
    if self.sampler in list(parts.IMAGE_SAMPLERS) and not self.fine_tune:
      sampler = messages.option("sampler", self.sampler)
      raise messages.InputError(f"{sampler} needs images and an encoder to train.")
    if self.encoder_epochs == 0 and trained:
      name = messages.option("encoder_epochs")
      raise messages.InputError(f"{name} must be a positive number to train a network.")
    takes = kind.name if self.encoder == kind.name else registry.takes(self.encoder)
    others = " ".join(n for n in _OF_SOME_KINDS if n not in kind.arguments)
    kulsif = self.weighting in parts.KULSIF_WEIGHTINGS
    distances = self.scoring != "head" or self.weighting == "distance_kulsif"
    pretrained = registry.is_pretrained(self.encoder)
    unused = [
      (takes != kind.name, "encoder", f"the input is not {takes}"),
      (True, others, f"it is not for {kind.name}"),
      (not trained and takes == "images", "encoder_epochs", "no encoder is trained"),
      (not self.trains_encoder, "work_dir", "no encoder is trained"),
      (not trained, "mirror label_smoothing", "no image encoder is trained"),
      (not pretrained, "encoder_weights", "no pretrained encoder is in use"),
      (self.fine_tune, "head_widths scaling", "the whole network is fine-tuned"),
      (not kulsif, "tau beta", "KuLSIF is not in use"),
      (self.weighting != "isolation_forest", "drop_fraction", "no forest is in use"),
      (self.risk == "auxiliary", "mu", "it belongs to the proxy risk"),
      (
        not (distances or self.closed_form),
        "max_references",
        "no distances are in use",
      ),
    ]
    for holds, names, reason in unused:
      for name in names.split():
        if holds and params[name] is not None:
          ignored = messages.option(name, params[name])
          raise messages.InputError(
            f"{ignored} would be ignored: {reason}. Leave it out."
          )

  @property
  def trains_encoder(self) -> bool:
    """Whether an encoder learns from the rows, which is too costly for every fold."""
    return bool(self.encoder_epochs) or registry.is_trained(self.encoder)

  @property
  def is_fused(self) -> bool:
    """Whether the score has the default terms."""
    return "fused" in choices(self.scoring)

  @property
  def can_refit(self) -> bool:
    """Whether every step can be fitted again for each fold, at a bearable cost."""
    return self.coded and not self.trains_encoder and self.classifier is None

  def sized(self, rows: int, width: int = 1) -> Self:
    """Sets the defaults that depend on n, and on the number of features."""
    steps_per_epoch = rows / self.batch_size
    auxiliary, closed_set = _AUXILIARY_ROWS.at(rows), ENCODER_EPOCHS
    if self.fine_tune:
      epochs = _FINE_TUNING_EPOCHS.at(steps_per_epoch, self.encoder)
      auxiliary, closed_set = _AUXILIARY_IMAGES.at(rows), _WARM_UP_EPOCHS
    elif self.feedback_gain is not None:
      epochs = _PUBLISHED_STEPS.at(steps_per_epoch) / steps_per_epoch
    elif self.coded:
      epochs = min(steps.at(rows) for steps in _CODED_STEPS) / steps_per_epoch
    else:
      epochs = _HEAD_STEPS.at(rows) / steps_per_epoch
    if self.coded:
      auxiliary = (
        KERNEL_AUXILIARY if self.closed_form else _CODED_AUXILIARY.at(1 / width)
      )
    sizes = {"epochs": epochs, "num_auxiliary": int(auxiliary)}
    if registry.is_trained(self.encoder):
      sizes["encoder_epochs"] = closed_set.at(rows / ENCODER_BATCH, self.encoder)
    return self.with_defaults(**sizes)

  def with_defaults(self, **values: Any) -> Self:
    """Sets those of some parts that the user has not."""
    unset = {name: value for name, value in values.items() if name not in self.given}
    return self.replace(**unset)

  def describe(self) -> dict[str, Any]:
    """Returns the parts as JSON values, with None for those that it does not use."""
    names = *PARTS, "fine_tune", "coded"
    unused = dict.fromkeys(_OF_A_NETWORK if self.closed_form else ())
    return {name: messages.described(getattr(self, name)) for name in names} | unused

  def terms(self, kind: Any) -> list[terms.Term]:
    """Returns the score's terms, not yet standardised."""
    # Calibration adds the confidence, but explaining it takes terms.
    chosen = [part for part in choices(self.scoring) if part != "confidence"]
    chosen = chosen or ["fused"]
    floors = _IMAGE_FLOORS if self.fine_tune and "fused" in chosen else {}
    fused: Any = _IMAGE_TERMS if self.fine_tune else _PAPER_TERMS
    if self.coded:
      fused = KERNEL_TERMS if self.closed_form else _DENSE_TERMS
    fused = kind.terms(fused)
    slack = terms.KERNEL_SLACK if self.closed_form else terms.NETWORK_SLACK

    def term(part: Any) -> terms.Term:
      if callable(part):
        weight = getattr(part, "weight", 1.0)
        if not parts.is_number(weight) or weight <= 0:
          raise messages.InputError(f"A term's weight must be positive: {weight!r}.")
        return terms.Term(messages.described(part), float(weight), own=part)
      return terms.Term.named(part, float(fused.get(part, 1)), slack, floors.get(part))

    named = (fused if choice == "fused" else [choice] for choice in chosen)
    return [term(part) for each in named for part in each]


_FIELDS = [field.name for field in dataclasses.fields(Recipe)]
PARTS = tuple(_FIELDS[: _FIELDS.index("fine_tune")])
_CHECKED = "calibration_fraction", "independent", "keep_rows"
_PASSED_ON = "classifier", "probabilities", "encoder_weights", "work_dir"
_OF_SOME_KINDS = "encoder", "encoder_epochs", "text", "window"


def _usual(name: str, given: dict[str, Any]) -> dict[str, Any]:
  """Returns a recipe's own parts, as the user's choices among them change the rest."""
  usual, encoder, sampler = (
    dict(RECIPES[name]),
    given.get("encoder"),
    given.get("sampler"),
  )
  draws_images = sampler in list(parts.IMAGE_SAMPLERS) or (
    name == "default" and sampler not in list(parts.FEATURE_SAMPLERS)
  )
  if draws_images and registry.is_trained(encoder):
    usual |= _FINE_TUNING
  elif name == "published" and encoder and registry.takes(encoder) == "images":
    usual["head_widths"] = ()
  chosen = Recipe().replace(**usual | given)
  if chosen.fine_tune and chosen.weighting == "distance_kulsif":
    usual["tau"] = _IMAGE_TAU
  if chosen.weighting == "isolation_forest":
    usual["drop_fraction"] = _DROP_FRACTION
  if chosen.risk == "auxiliary":
    usual["mu"] = 1.0
  wants_network = chosen.risk != "proxy" or given.keys() & set(_OF_A_NETWORK)
  return usual | {"closed_form": chosen.coded and not wants_network}


def _seed(random_state: Any) -> int:
  seed = random_state
  if not isinstance(seed, numbers.Integral):
    seed = utils.check_random_state(random_state).randint(2**31 - 1)
  if not 0 <= seed < 2**32:
    name = messages.option("random_state")
    raise messages.InputError(f"{name} must be from 0 to 2**32 - 1, not {seed}.")
  return int(hosts.gather(np.array([seed]))[0])
