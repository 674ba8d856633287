"""What all the swappable parts of a model have in common."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from vision.errors import VisionError


class Part:
    """A dataclass of options, checked in `__post_init__`.

    What a part learns lives in attributes whose names end with an underscore. A model file stores
    those and the options, so both hold only numbers, strings, arrays, other parts, estimators from
    `fgraph.learn`, and lists, tuples or string-keyed dicts of these.
    """

    def learnt(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if is_learnt(name)}

    def knowing(self, other: "Part") -> Self:
        """Takes over what `other` has learnt."""
        vars(self).update(other.learnt())
        return self


def is_learnt(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def check_fitted(part: object, attribute: str) -> None:
    if not hasattr(part, attribute):
        raise VisionError(f"{type(part).__name__} has learnt nothing yet: call fit first")


def check_shapes(part: object, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        if (found := getattr(part, name).shape) != shape:
            raise VisionError(f"{type(part).__name__}.{name} has shape {found}, not {shape}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise VisionError(f"{name} is True or False, not {value!r}")


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        raise VisionError(f"{name} must be a whole number {_span(least, most)}, not {value!r}")


def check_number(name: str, value: object, least: float = 0, most: float = math.inf) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and least <= float(value) <= most):
        raise VisionError(f"{name} must be a number {_span(least, most)}, not {value!r}")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise VisionError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}")


def _span(least: float, most: float) -> str:
    return f"of at least {least}" if most == math.inf else f"from {least} to {most}"
