"""Immutable records, like those of `flax.struct`, but without JAX."""

import dataclasses
from typing import Any, Self, dataclass_transform


@dataclass_transform(
  eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,)
)
class Frozen:
  """Each subclass is a frozen dataclass. Most hold arrays, so `eq` is optional."""

  def __init_subclass__(cls, eq: bool = False, kw_only: bool = False) -> None:
    dataclasses.dataclass(cls, frozen=True, eq=eq, kw_only=kw_only)  # type: ignore

  def replace(self, **fields: Any) -> Self:
    """Returns a copy with other values in some fields."""
    return dataclasses.replace(self, **fields)  # type: ignore[type-var]
