"""Model files: parts as their names, options and what they learnt. Loading runs no code."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fgraph import FormatError
from fgraph.io import archive
from vision._types import FilePath
from vision.datasets import Legend
from vision.errors import VisionError
from vision.part import Part, is_learnt

# Version 2 only added options, whose defaults are what version 1 did; version 3 only added parts.
FORMAT = archive.Format("fgraph.vision", 3, earlier=(1, 2))


def save(path: FilePath, model: Part) -> None:
    archive.save(path, FORMAT, _encoded(model))


def load(path: FilePath, wanted: tuple[type[Part], ...], check: Callable[[Any], None]) -> Any:
    """Any error in `check(model)` is reported as a fault of the file."""

    def build(content: Any) -> Any:
        model = _decoded(content, {_name(kind): kind for kind in _descendants(Part)})
        if not isinstance(model, wanted):
            raise FormatError(f"{path}: holds a {type(model).__name__}, not a {wanted[0].__name__}")
        check(model)
        return model

    return archive.load(path, FORMAT, build)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("vision.")


def parts_in(value: Any) -> Iterator[Part]:
    """A part, and those that it holds at any depth."""
    if isinstance(value, Part):
        yield value
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts_in(item)


def _encoded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_encoded, value))
    if isinstance(value, dict):
        return {"dict": {name: _encoded(item) for name, item in value.items()}}
    if isinstance(value, Legend):
        return {"legend": value.to_json()}
    if isinstance(value, Part):
        fields: Any = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        options = {field.name: getattr(value, field.name) for field in fields if field.init}
        return {
            "part": _name(type(value)),
            "options": _encoded(options),
            "learnt": _encoded(value.learnt()),
        }
    if type(value).__module__.startswith("fgraph.learn"):
        return {"estimator": value.to_dict()}
    if value is None or isinstance(value, str | int | float | np.generic | np.ndarray):
        return value
    raise VisionError(
        f"a model file cannot hold {value!r}. To save code of your own, put it in a subclass of a "
        "part, such as PooledMap"
    )


def _decoded(value: Any, kinds: dict[str, type[Part]]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, kinds) for item in value]
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {name: _decoded(item, kinds) for name, item in value["dict"].items()}
    if "legend" in value:
        return Legend.from_json(value["legend"])
    if "estimator" in value:
        from fgraph.learn import from_dict

        return from_dict(value["estimator"])
    if value["part"] not in kinds:
        raise VisionError(f"it needs the class {value['part']}; define or import that first")
    kind = kinds[value["part"]]
    options, learnt = _decoded(value["options"], kinds), _decoded(value["learnt"], kinds)
    archive.require([*map(is_learnt, learnt)], "an attribute")
    if is_built_in(kind):
        for name, held in (options | learnt).items():
            archive.require(_is_sound(held), f"{kind.__name__}.{name}")
    part = kind(**getattr(kind, "EARLIER_OPTIONS", {}) | options)
    vars(part).update(learnt)
    return part


def _is_sound(value: Any) -> bool:
    """Whether arrays hold text or finite, real numbers in this machine's byte order."""
    if isinstance(value, list):
        return all(map(_is_sound, value))
    if not isinstance(value, np.ndarray) or value.dtype.kind in "SU":
        return True
    return value.dtype.kind in "biuf" and value.dtype.isnative and bool(np.isfinite(value).all())


def _name(kind: type) -> str:
    """Without the module, so that a class may move."""
    return kind.__name__ if is_built_in(kind) else f"{kind.__name__} (your own)"


def _descendants(kind: type[Part]) -> Iterator[type[Part]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
