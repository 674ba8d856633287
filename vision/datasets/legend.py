"""The classes of a data set, and how its masks spell them."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from vision._image_files.rasters import looked_up
from vision._types import Array
from vision.datasets import guessing, specs
from vision.datasets.impostors import refuse_photograph, refuse_strokes, refuse_white_ground
from vision.datasets.masks import Tally, as_mask
from vision.datasets.values import (
    BLACK,
    MAX_CLASSES,
    ONE_HOT,
    VOC_VOID,
    WHITES,
    Colour,
    Entry,
    Value,
    as_colour,
    as_grey,
    as_value,
    is_colour,
    voc_colour,
)
from vision.errors import VisionError

_UNKNOWN = -2
_DISPLAY = (
    "#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#edc948", "#17becf", "#9c755f",
    "#ff9da7", "#bab0ac", "#1b2f9e", "#b6e880", "#d4149b", "#0b5d4b", "#a0cbe8", "#7a1212",
)  # fmt: skip


@dataclass(frozen=True)
class Legend:
    """Class i is called `names[i]`, is shown in `colours[i]`, and is any of `values[i]` in a mask.

    A value is a whole number or an RGB tuple. Those in `ignored`, and -1, are unlabelled.
    Under the `kind` "objects", any other value is the last class. Under "strokes", full masks
    may have other numbers for the classes, in the same order.
    """

    names: tuple[str, ...]
    colours: tuple[Colour, ...]
    values: tuple[tuple[Value, ...], ...]
    ignored: tuple[Value, ...] = ()
    kind: str = "classes"

    def __post_init__(self) -> None:
        if not 1 <= len(self) <= MAX_CLASSES:
            raise VisionError(f"a legend needs 1 to {MAX_CLASSES} classes, not {len(self)}")
        if not all(isinstance(name, str) for name in self.names) or len({*self.names}) < len(self):
            raise VisionError("a legend's names must be different strings")
        if not (len(self.colours) == len(self.values) == len(self) and all(self.values)):
            raise VisionError("a legend needs a colour and at least one value for each class")
        if self.kind not in ("classes", "objects", "strokes"):
            raise VisionError("a legend's kind is classes, objects or strokes")
        if not all(map(is_colour, self.colours)):
            raise VisionError("a legend's colours must be (red, green, blue) tuples")
        for index, values in enumerate(self.values):
            for value in values:
                if (other := self._classes[value]) != index:
                    rival = "unlabelled" if other < 0 else repr(self.names[other])
                    raise VisionError(f"{value} is both {self.names[index]!r} and {rival}")

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def of(cls, spec: Any = None, ignore: Any = None, *, masks: Iterable[Any] = ()) -> "Legend":
        """From a built-in name, a file, a list of names, a dict, a legend, or None.

        `masks` are arrays that settle whatever `spec` leaves open, and must fit the result.
        `ignore` is a value, a colour or a class name, or a list of them.
        """
        tallies = [
            mask if isinstance(mask, Tally) else as_mask(mask, f"mask {index}").tally
            for index, mask in enumerate(masks)
        ]
        names, values = specs.parse_ignore(ignore)
        kind = "objects" if spec == "objects" else getattr(spec, "kind", "classes")
        for tally in tallies if kind == "objects" else ():
            refuse_photograph(tally)
            refuse_white_ground(tally)
        if isinstance(spec, Legend):
            spec = _renumbered(spec, tallies, values)
            classes = map(Entry, spec.names, spec.values, spec.colours)
            entries = [*classes, Entry(None, spec.ignored)]
        elif spec is None:
            entries = guessing.guess_entries(tallies, None if ignore is None else values)
        else:
            entries = guessing.numbered(specs.entries_of(spec), tallies, values)
        try:
            entries = specs.ignoring(entries, names, values)
            if spec is None:
                require_classes([entry.name for entry in entries if entry.name])
            is_kept = isinstance(spec, Legend) and ignore is None
            legend = spec if is_kept else _assemble(entries, kind)
        except VisionError as error:
            if isinstance(spec, str | os.PathLike):
                raise VisionError(f"{spec}: {error}") from None
            raise
        if ignore is None:
            legend._refuse_white_objects(tallies)
        return legend

    def extended(self, names: Iterable[str]) -> "Legend":
        """With more classes after its own, each in a colour and with a value that are free."""
        legend = self
        for name in names:
            taken = {*legend._classes, *legend.colours}
            colour = as_colour(next(c for c in map(_display_colour, count()) if c not in taken))
            value = next(n for n in count(1) if n not in taken) if self.has_numbers else colour
            values, colours = (*legend.values, (value,)), (*legend.colours, colour)
            legend = Legend((*legend.names, name), colours, values, self.ignored)
        return legend

    def decode(self, mask: Any, name: str = "the mask") -> Array:
        """Class indices as int16, shaped (height, width), from whole numbers, RGB or one-hot.

        Under a legend of colours alone, an array of whole numbers holds class indices.
        """
        found = as_mask(mask, name)
        return found.paint(self.classes_of([found.tally])[0])

    def encode(self, indices: Any) -> Array:
        """Class indices as the masks' own numbers or, if they have none, their colours.

        -1 becomes an ignored value of that kind. Without one it stays -1, or is black.
        """
        wanted = not self.has_numbers
        options = [*self.values, (*self.ignored, -1, BLACK)]
        table = np.array([next(v for v in vs if is_colour(v) == wanted) for vs in options])
        indices = self.checked(indices)
        fits = table.min() >= 0 and table.max() < 256
        return looked_up(table.astype(np.uint8 if fits else np.int64), indices)

    def checked(self, indices: Any) -> Array:
        """The array, once it is known to hold only class indices and -1."""
        array = np.asarray(indices)
        if array.dtype.kind not in "bui":
            raise VisionError(f"labels must be whole numbers, not {array.dtype}")
        if array.size and not (array.min() >= -1 and array.max() < len(self)):
            raise VisionError(
                f"labels must be from -1 to {len(self) - 1}, not {array.min()} to {array.max()}"
            )
        return array.view(np.uint8) if array.dtype == bool else array

    def classes_of(self, tallies: list[Tally]) -> list[Array]:
        """The class of each mask's values. Palettes are all read by colour, or all by index."""
        chosen = by_index = [[self._class_of(v, t) for v in t.values] for t in tallies]
        if any(tally.colours for tally in tallies):
            chosen = list(map(self._by_colour, tallies, by_index))
            if self.has_numbers and not guessing.colours_move(tallies):
                chosen = by_index if self.kind == "objects" else min(chosen, by_index, key=_n_lost)
        for tally, own in zip(tallies, chosen, strict=True):
            if _UNKNOWN in own:
                _refuse_value(tally, own.index(_UNKNOWN), chosen is not by_index)
        return [np.array(own, np.int16) for own in chosen]

    def to_json(self) -> dict[str, Any]:
        """Lists, strings and numbers."""
        data: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        return {key: value for key, value in data.items() if value != "classes"}

    @classmethod
    def from_json(cls, data: Any) -> "Legend":
        def listed(items: Any, parse: Any = as_value) -> tuple[Any, ...]:
            if not isinstance(items, list):
                raise VisionError(f"expected a list, not {type(items).__name__}")
            return tuple(map(parse, items))

        parsers = {"names": lambda name: name, "colours": as_value, "values": listed}
        if not (isinstance(data, dict) and {*data} - {"kind"} == {*parsers, "ignored"}):
            raise VisionError("a stored legend has names, colours, values and ignored")
        names, colours, values = (listed(data[key], parse) for key, parse in parsers.items())
        return cls(names, colours, values, listed(data["ignored"]), data.get("kind", "classes"))

    @cached_property
    def has_numbers(self) -> bool:
        """Whether every class has a whole number among its values."""
        return not any(all(map(is_colour, values)) for values in self.values)

    @cached_property
    def _classes(self) -> dict[Value, int]:
        classes = {value: index for index, values in enumerate(self.values) for value in values}
        return classes | dict.fromkeys((-1, *self.ignored), -1)

    def _class_of(self, value: Value, tally: Tally) -> int:
        number, known = ONE_HOT.get(value, as_grey(value)), self._classes
        if not (self.has_numbers or tally.is_file) and (value in ONE_HOT or not is_colour(value)):
            known = {255: -1, **{index: index for index in range(len(self))}, **known}
        form = as_colour(value) if tally.is_file and not self.has_numbers else number
        other = len(self) - 1 if self.kind == "objects" else _UNKNOWN
        return known.get(value, known.get(form, -1 if value == tally.no_data else other))

    def _by_colour(self, tally: Tally, by_index: list[int]) -> list[int]:
        """An unlabelled index 255 stays so, whatever its colour."""
        shown: dict[Value, int] = {VOC_VOID: -1, **{c: i for i, c in enumerate(self.colours)}}
        return [
            own if (value, own) == (255, -1) else shown.get(colour, self._class_of(colour, tally))
            for value, colour, own in zip(tally.values, tally.colours or (), by_index, strict=False)
        ] or by_index

    def _refuse_white_objects(self, tallies: list[Tally]) -> None:
        """With two classes, 255 may stand for the second, if no mask shows that it does not."""
        held = [{as_grey(value) for value in tally.values} for tally in tallies]
        if len(self) == 2 and {0, 255} in held and not any(len(own) > 2 for own in held):
            tally = tallies[held.index({0, 255})]
            if tally.no_data != 255 and self._class_of(255, tally) == -1:
                raise VisionError(
                    f"{tally.name}: holds 0 and 255, but the classes are {self.values[0][0]} and "
                    f"{self.values[1][0]}; save all masks with the same values or, if 255 marks "
                    "unlabelled pixels, ignore it"
                )


def require_classes(names: list[str]) -> None:
    """A model of one class would score perfectly, and be of no use."""
    if len(names) < 2:
        found = f"only the class {names[0]!r}" if names else "no labelled pixels"
        raise VisionError(
            f"the masks have {found}, but need two classes; check how they were saved, and "
            "what the legend, ignore and their no-data value leave out"
        )


def _refuse_value(tally: Tally, index: int, by_colour: bool) -> None:
    refuse_photograph(tally)
    refuse_strokes([tally])
    value = ((by_colour and tally.colours) or tally.values)[index]
    y, x = np.argwhere(tally.read().paint(range(len(tally.values))) == index)[0]
    raise VisionError(
        f"{tally.name}: the {'colour' if is_colour(value) else 'value'} {value} at x={x}, y={y} "
        "is not in the legend; ignore it, or train with a legend that has it"
    )


def _n_lost(classes: list[list[int]]) -> list[int]:
    return [sum(own.count(loss) for own in classes) for loss in (_UNKNOWN, -1)]


def _renumbered(legend: Legend, tallies: list[Tally], ignore: list[Value]) -> Legend:
    """Other masks of a model's classes may have other numbers: strokes lack 0, and white varies."""
    own = [values[0] for values in legend.values]
    is_binary = legend.kind == "classes" and len(own) == 2 and 0 in own and bool(WHITES & {*own})
    if not (is_binary or legend.kind == "strokes"):
        return legend
    found = guessing.labelled_values(tallies, ignore)
    if is_binary:
        held = {as_grey(value) for tally in tallies for value in tally.values}
        if found not in ([0, white] for white in WHITES) or held & {*own} - {0}:
            return legend
        found = found[::-1] if own[0] else found
    are_own = {*found} <= {*own}
    if are_own or len(found) != len(legend) or any(map(is_colour, found)) or not legend.has_numbers:
        return legend
    return replace(legend, values=tuple(zip(found)), ignored=() if 255 in found else (255,))


def _assemble(entries: list[Entry], kind: str) -> Legend:
    """Entries of one name are one class. 255 is unlabelled among numbers, unless it is a class."""
    classes: dict[str | None, list[Value]] = {}
    for entry in entries:
        classes.setdefault(None if -1 in entry.values else entry.name, []).extend(entry.values)
    ignored = [value for value in classes.pop(None, []) if value != -1]
    used = {value for values in classes.values() for value in values}
    if not all(map(is_colour, used)) and 255 not in used and kind != "objects":
        ignored.append(255)
    shown = {entry.name: entry.colour for entry in entries}
    colours = [
        next(filter(is_colour, values), shown[name] or _display_colour(index))
        for index, (name, values) in enumerate(classes.items())
    ]
    return Legend(
        tuple(map(str, classes)),
        tuple(map(as_colour, colours)),
        tuple(tuple(dict.fromkeys(values)) for values in classes.values()),
        tuple(dict.fromkeys(ignored)),
        kind,
    )


def _display_colour(index: int) -> Value:
    return as_value(_DISPLAY[index]) if index < len(_DISPLAY) else voc_colour(index)
