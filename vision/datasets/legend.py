"""The classes of a data set, and how its masks spell them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vision._types import Array
from vision.datasets import guessing, specs
from vision.datasets.masks import Mask, Tally, as_mask
from vision.datasets.rasters import looked_up
from vision.datasets.values import (
    BLACK,
    MAX_CLASSES,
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

UNKNOWN = -2
_DISPLAY = (
    "#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#edc948", "#17becf", "#9c755f",
    "#ff9da7", "#bab0ac", "#1b2f9e", "#b6e880", "#d4149b", "#0b5d4b", "#a0cbe8", "#7a1212",
)  # fmt: skip


@dataclass(frozen=True)
class Legend:
    """Class i is called `names[i]`, is shown in `colours[i]`, and is any of `values[i]` in a mask.

    A value is a whole number or an RGB tuple. Those in `ignored`, and -1, are unlabelled.
    """

    names: tuple[str, ...]
    colours: tuple[Colour, ...]
    values: tuple[tuple[Value, ...], ...]
    ignored: tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= len(self) <= MAX_CLASSES:
            raise VisionError(f"a legend needs 1 to {MAX_CLASSES} classes, not {len(self)}")
        if not all(isinstance(name, str) for name in self.names) or len({*self.names}) < len(self):
            raise VisionError("a legend's names must be different strings")
        if not (len(self.colours) == len(self.values) == len(self) and all(self.values)):
            raise VisionError("a legend needs a colour and at least one value for each class")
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
        """From "msrc9", "msrc21", "voc", a file, a list of names, a dict, a legend, or None.

        `masks` are arrays that settle whatever `spec` leaves open. `ignore` is a value, a colour
        or a class name, or a list of them.
        """
        tallies = [
            mask if isinstance(mask, Tally) else as_mask(mask, f"mask {index}").tally
            for index, mask in enumerate(masks)
        ]
        if isinstance(spec, Legend) and ignore is None:
            return spec
        names, values = specs.parse_ignore(ignore)
        if isinstance(spec, Legend):
            entries = [
                *map(Entry, spec.names, spec.values, spec.colours),
                Entry(None, spec.ignored),
            ]
        else:
            entries = [] if spec is None else specs.entries_of(spec)
        if spec is None:
            entries = guessing.guess_entries(tallies, None if ignore is None else values)
            if not any(entry.name for entry in entries):
                raise VisionError("without a legend, the masks must have some labelled pixels")
        elif any(entry.values for entry in entries):
            entries = guessing.number_colours(entries, tallies)
        else:
            entries = guessing.number_entries(entries, tallies, [*map(as_grey, values)])
        try:
            return _assemble(specs.ignoring(entries, names, values))
        except VisionError as error:
            if isinstance(spec, str | os.PathLike):
                raise VisionError(f"{spec}: {error}") from None
            raise

    def decode(self, mask: Any, name: str = "the mask") -> Array:
        """Class indices as int16, shaped (height, width), from whole numbers or RGB.

        Under a legend of colours alone, an array of whole numbers holds class indices.
        """
        runs = mask if isinstance(mask, Mask) else as_mask(mask, name)
        tally, classes = runs.tally, self.classes_of(runs.tally)
        for index in np.flatnonzero(classes == UNKNOWN)[:1]:
            value = ((not self.has_numbers and tally.colours) or tally.values)[index]
            raise VisionError(
                f"{tally.name}: the {'colour' if is_colour(value) else 'value'} {value} at "
                f"{runs.position(index)} is not in the legend; add it, or ignore it"
            )
        return runs.paint(classes)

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

    def classes_of(self, tally: Tally) -> Array:
        """The class of each of the tally's values, or `UNKNOWN`."""
        known, values = self._classes, tally.values
        if not self._has_colours:
            values = [value if value in known else as_grey(value) for value in values]
        elif tally.colours and (not self.has_numbers or all(c in known for c in tally.colours)):
            values = list(tally.colours)  # an optimiser may have reordered the palette
        elif not self.has_numbers and tally.is_file:
            values = [value if value == -1 else as_colour(value) for value in values]
        elif not self.has_numbers:
            known = {255: -1, **{index: index for index in range(len(self))}, **known}
        return np.array([known.get(value, UNKNOWN) for value in values], np.int16)

    def to_json(self) -> dict[str, Any]:
        """Lists, strings and numbers."""

        def plain(values: tuple[Value, ...]) -> list[Any]:
            return [list(value) if isinstance(value, tuple) else value for value in values]

        return {
            "names": list(self.names),
            "colours": plain(self.colours),
            "values": [plain(values) for values in self.values],
            "ignored": plain(self.ignored),
        }

    @classmethod
    def from_json(cls, data: Any) -> "Legend":
        def listed(items: Any) -> tuple[Any, ...]:
            if not isinstance(items, list):
                raise VisionError(f"expected a list, not {type(items).__name__}")
            return tuple(items)

        def parsed(items: Any) -> tuple[Any, ...]:
            return tuple(map(as_value, listed(items)))

        if not (isinstance(data, dict) and set(data) == {"names", "colours", "values", "ignored"}):
            raise VisionError("a stored legend has names, colours, values and ignored")
        values = tuple(map(parsed, listed(data["values"])))
        return cls(listed(data["names"]), parsed(data["colours"]), values, parsed(data["ignored"]))

    @cached_property
    def has_numbers(self) -> bool:
        """Whether every class has a whole number among its values."""
        return not any(all(map(is_colour, values)) for values in self.values)

    @cached_property
    def _has_colours(self) -> bool:
        return any(is_colour(value) for values in self.values for value in values)

    @cached_property
    def _classes(self) -> dict[Value, int]:
        classes = {value: index for index, values in enumerate(self.values) for value in values}
        return classes | dict.fromkeys((-1, *self.ignored), -1)


def _assemble(entries: list[Entry]) -> Legend:
    """Entries of one name are one class. 255 is unlabelled among numbers, unless it is a class."""
    classes: dict[str | None, list[Value]] = {}
    for entry in entries:
        classes.setdefault(None if -1 in entry.values else entry.name, []).extend(entry.values)
    ignored = [value for value in classes.pop(None, []) if value != -1]
    used = {value for values in classes.values() for value in values}
    if not all(map(is_colour, used)) and 255 not in used:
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
    )


def _display_colour(index: int) -> Value:
    return as_value(_DISPLAY[index]) if index < len(_DISPLAY) else voc_colour(index)
