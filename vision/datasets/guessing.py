"""What the masks themselves say about the legend."""

import warnings
from collections import Counter
from itertools import pairwise

from vision.datasets.masks import Tally
from vision.datasets.values import (
    BLACK,
    VOC_VOID,
    Colour,
    Entry,
    Value,
    as_colour,
    as_grey,
    is_colour,
    name_of,
    voc_colour,
)
from vision.errors import VisionError

MAX_GUESSED_CLASSES = 200
_VOC_COLOURS = frozenset(map(voc_colour, range(256)))


def guess_entries(tallies: list[Tally], ignore: list[Value] | None) -> list[Entry]:
    """A class for each value found, except the conventional marks of unlabelled pixels."""
    counts, palette = _census(tallies)
    _refuse_blends(counts, tallies)
    values: list[Value] = sorted(counts, key=as_colour)
    void: list[Value] = []
    if any(map(is_colour, values)):
        if VOC_VOID in counts and _VOC_COLOURS.issuperset(values):
            void = [VOC_VOID]
        elif BLACK in counts and len(values) > 2 and ignore is None:
            warnings.warn(
                "black in the masks is taken as a class; if it marks unlabelled pixels, "
                "ignore 0 or give a legend",
                stacklevel=2,
            )
    elif ignore != []:
        numbers = [value for value in values if isinstance(value, int)]
        void = [number for number in numbers if number < 0]
        *others, top = [number for number in numbers if number >= 0] or [0]
        if top in (255, 65535) and _are_indices(others):
            void.append(top)
            if others == [0, 1] and not any({1, top} <= {*map(as_grey, t.values)} for t in tallies):
                warnings.warn(
                    f"some masks hold 0 and 1, others 0 and {top}; {top} is taken as unlabelled",
                    stacklevel=2,
                )
    return [Entry(None if v in void else name_of(v), (v,), palette.get(v)) for v in values]


def number_entries(entries: list[Entry], tallies: list[Tally], ignore: list[Value]) -> list[Entry]:
    """Values for a bare list of names: their positions, unless the masks rule that out."""
    counts, palette = _census(tallies)
    values: list[Value] = list(range(len(entries)))
    if any(map(is_colour, counts)):
        values = [voc_colour(index) for index in range(len(entries))]
        return [*map(_with_value, entries, values), Entry(None, (VOC_VOID,))]
    found = sorted(v for v in counts if isinstance(v, int) and v >= 0 and v not in ignore)
    if found[-1:] == [255] and _are_indices(found[:-1]):
        found.pop()
    is_from_one = found == list(range(1, len(entries) + 1))
    if is_from_one or (len(found) == len(entries) and not _are_indices(found)):
        values = list(found)
    return [Entry(e.name, (v,), palette.get(v)) for e, v in zip(entries, values, strict=True)]


def number_colours(entries: list[Entry], tallies: list[Tally]) -> list[Entry]:
    """Adds positions to a legend of colours, if the mask files hold indices instead."""
    values = {value for entry in entries for value in entry.values}
    found = _values_in(tallies)
    if (
        all(map(is_colour, values))
        and all(tally.is_file and not tally.colours for tally in tallies)
        and not any(map(is_colour, found))
        and not values.issuperset(map(as_colour, found))
    ):
        return [_with_value(entry, index) for index, entry in enumerate(entries)]
    return entries


def _with_value(entry: Entry, value: Value) -> Entry:
    return entry._replace(values=(value, *entry.values))


def _values_in(tallies: list[Tally]) -> set[Value]:
    return set().union(*(tally.values for tally in tallies))


def _census(tallies: list[Tally]) -> tuple[Counter[Value], dict[Value, Colour]]:
    """Pixels by value, all numbers or all colours; and the palette, if the masks share one."""
    pairs = {p for t in tallies if t.colours for p in zip(t.values, t.colours, strict=True)}
    palette = dict(pairs)
    has_colours = any(is_colour(as_grey(value)) for value in _values_in(tallies))
    by_index = len(palette) == len(pairs) and not has_colours
    counts: Counter[Value] = Counter()
    for tally in tallies:
        values = tally.values if by_index else tally.colours or tally.values
        for value, count in zip(values, tally.counts.tolist(), strict=True):
            if value != -1:
                counts[as_grey(value)] += count
    if any(map(is_colour, counts)):
        return Counter({as_colour(value): count for value, count in counts.items()}), {}
    is_distinct = len(set(palette.values())) == len(palette)
    is_coloured = any(is_colour(as_grey(colour)) for colour in palette.values())
    return counts, palette if by_index and is_distinct and is_coloured else {}


def _are_indices(numbers: list[int]) -> bool:
    """As opposed to grey levels spread out to be seen, such as 0 and 128 beside 255."""
    return len(numbers) > 1 and (numbers[-1] < 40 or any(b - a == 1 for a, b in pairwise(numbers)))


def _refuse_blends(counts: Counter[Value], tallies: list[Tally]) -> None:
    total = counts.total()
    n_rare = sum(1000 * count < total for count in counts.values())
    is_spread = any(max(as_colour(value)) > 4 * len(counts) for value in counts if value != 255)
    is_spread |= 254 in counts
    if len(counts) > MAX_GUESSED_CLASSES or (is_spread and n_rare > max(12, 0.75 * len(counts))):
        worst = max(tallies, key=lambda tally: len(tally.values))
        raise VisionError(
            f"{worst.name}: the masks hold {len(counts)} different values, {len(worst.values)} in "
            "this one, as if smoothed or saved as JPEG; if each is a class, give a legend"
        )
