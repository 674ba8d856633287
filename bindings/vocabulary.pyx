"""Turns sequences of items with named features into sparse rows.

An item is a list of names or a dict. The entry `key: "text"` is the feature "key:text", and
`key: number` is the feature "key" with that value. Names in a nested dict or list follow "key:".
"""

import numpy as np

from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND, PyUnicode_READ
from libc.math cimport fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

include "bindings/buffers.pxi"

cdef double LARGEST = 1e140  # of a value, as for any other features
cdef i64 MOST_ENTRIES = 2**31 - 1
cdef int DEEPEST = 50
cdef uint64_t SEED = <i64>hash(__name__)  # differs between processes, like Python's own
cdef uint64_t MIXER = 0x9E3779B97F4A7C15

cdef enum:
    ABSENT = -1
    COLON = 58


cdef struct Slot:
    i32 number
    i32 check  # more of the name's hash


class Unreadable(Exception):
    """Its argument says what is wrong with the input."""


cdef class Vocabulary:
    """Numbers distinct names in the order in which they come.

    Unlike a dict, it finds "key:text" from its two halves. Joining them would take most of the
    time that tagging does.
    """

    cdef list listed
    cdef object memory
    cdef Slot* slots
    cdef int bits

    def __cinit__(self, names=()):
        self.listed = []
        self.rehash(10)
        for name in names:
            self.number_of(None, name, can_grow=True)

    def __reduce__(self):
        return Vocabulary, (self.listed,)

    def __len__(self):
        return len(self.listed)

    def names(self):
        return list(self.listed)

    cdef i32 number_of(self, str prefix, str text, bint can_grow) except -2:
        if text is None:
            raise TypeError("a name must be a string")
        cdef Slot found
        cdef Slot* slot = self.slot_of(prefix, text, &found.check)
        if slot.number != ABSENT or not can_grow:
            return slot.number
        found.number = len(self.listed)
        self.listed.append(joined(prefix, text))
        slot[0] = found
        if 2 * len(self.listed) > <i64>1 << self.bits:
            self.rehash(self.bits + 1)
        return found.number

    cdef Slot* slot_of(self, str prefix, str text, i32* check) except NULL:
        """The one that has the name, or else the free one where it belongs."""
        cdef uint64_t code = SEED
        if prefix is not None:
            code = mixed(hashed(code, prefix), COLON)
        code = hashed(code, text)
        code = (code ^ code >> 32) * MIXER
        check[0] = <i32>(code >> 8)
        cdef uint64_t at = code >> 64 - self.bits
        while self.slots[at].number != ABSENT:
            if self.slots[at].check == check[0]:
                if is_spelt(<str>self.listed[self.slots[at].number], prefix, text):
                    break
            at = (at + 1) & ((<uint64_t>1 << self.bits) - 1)
        return self.slots + at

    cdef int rehash(self, int bits) except -1:
        self.memory = np.full(<i64>2 << bits, ABSENT, np.int32)
        self.slots, self.bits = <Slot*>ints(self.memory), bits
        cdef Slot own
        cdef Slot* slot
        cdef i32 number
        for number in range(len(self.listed)):
            slot, own.number = self.slot_of(None, self.listed[number], &own.check), number
            slot[0] = own
        return 0


cdef inline uint64_t mixed(uint64_t code, uint64_t letter) noexcept:
    return (code ^ letter) * MIXER


cdef inline uint64_t hashed(uint64_t code, str text) noexcept:
    cdef int kind = PyUnicode_KIND(text)
    cdef void* letters = PyUnicode_DATA(text)
    cdef Py_ssize_t i
    for i in range(len(text)):
        code = mixed(code, <uint64_t>PyUnicode_READ(kind, letters, i))
    return code


cdef inline bint is_spelt(str name, str prefix, str text) noexcept:
    cdef Py_ssize_t at = 0 if prefix is None else len(prefix) + 1
    if len(name) != at + len(text) or not holds(name, at, text):
        return False
    return prefix is None or (name[at - 1] == COLON and holds(name, 0, prefix))


cdef inline bint holds(str name, Py_ssize_t at, str part) noexcept:
    cdef int kind = PyUnicode_KIND(name)
    if kind != PyUnicode_KIND(part):
        return name.startswith(part, at)
    cdef char* letters = <char*>PyUnicode_DATA(name) + at * kind
    return memcmp(letters, PyUnicode_DATA(part), len(part) * kind) == 0


cdef class Rows:
    """With `can_grow`, a new name joins the vocabulary. Otherwise it is left out."""

    cdef Vocabulary vocabulary
    cdef bint can_grow
    cdef list sequence_start
    cdef object starts, columns, values
    cdef i32* column
    cdef double* value
    cdef i64 n_items, size, room

    def __cinit__(self, Vocabulary vocabulary not None, bint can_grow):
        self.vocabulary, self.can_grow, self.sequence_start = vocabulary, can_grow, [0]
        self.starts, self.columns, self.room = new_ints(256), new_ints(1024), 1024
        self.column, ints(self.starts)[0] = ints(self.columns), 0

    def add_sequence(self, sequence):
        if type(sequence) is not list and not is_list(sequence):
            raise Unreadable(
                f"must be a list with the features of each item, not {type(sequence).__name__}"
            )
        for item in sequence:
            try:
                self.add_item(item, None, 0)
            except Unreadable as error:
                raise Unreadable(f"item {self.n_items - self.sequence_start[-1]} {error}") from None
            self.n_items += 1
            if self.n_items == len(self.starts):
                self.starts.resize(2 * self.n_items, refcheck=False)
            ints(self.starts)[self.n_items] = self.size
        self.sequence_start.append(self.n_items)

    def finish(self):
        """The rows' starts, columns and values (None if all are 1), and each sequence's start."""
        self.resize(self.size)
        rows = self.starts[: self.n_items + 1], self.columns, self.values
        return rows, np.array(self.sequence_start, np.int64)

    cdef int add_item(self, item, str prefix, int depth) except -1:
        if depth > DEEPEST:
            raise Unreadable(f"nests its features more than {DEEPEST} deep")
        if type(item) is dict:
            for key, value in (<dict>item).items():
                self.add_entry(joined(prefix, text_of(key)), value, depth)
        elif type(item) is list or (is_list(item) and not hasattr(item, "keys")):
            for key in item:
                self.add(prefix, text_of(key), 1)
        elif hasattr(item, "keys"):  # a mapping, or a row of a DataFrame
            self.add_item(dict(item), prefix, depth)
        elif isinstance(item, (set, frozenset)):  # their order differs between processes
            self.add_item(sorted([text_of(key) for key in item]), prefix, depth)
        else:
            raise Unreadable(
                f"is {item!r:.50}, but must be a dict of features or a list of their names; "
                "X is a list of sequences, and a sequence is a list of such items"
            )
        return 0

    cdef int add_entry(self, str name, value, int depth) except -1:
        if type(value) is str:
            return self.add(name, <str>value, 1)
        if value is True or value is False:
            return self.add(None, name, value is True)
        if type(value) is float or (hasattr(value, "__float__") and not hasattr(value, "__len__")):
            try:
                if fabs(value) < LARGEST:
                    return self.add(None, name, value)
            except (OverflowError, TypeError):
                pass
        elif isinstance(value, (str, bytes)):
            return self.add(name, text_of(value), 1)
        elif isinstance(value, (set, frozenset, list, tuple)) or hasattr(value, "keys"):
            return self.add_item(value, name, depth + 1)
        raise Unreadable(
            f"has {value!r:.50} for the feature {name!r}; a value is a string, a bool, a finite "
            f"number below {LARGEST}, a list of strings or a dict"
        )

    cdef int add(self, str prefix, str text, double value) except -1:
        if value == 0:
            return 0
        cdef i32 number = self.vocabulary.number_of(prefix, text, self.can_grow)
        if number == ABSENT:
            return 0
        if self.size == self.room:
            if self.size == MOST_ENTRIES:
                raise Unreadable(f"takes the features of all the items past {MOST_ENTRIES:,}")
            self.resize(min(self.size + self.size // 4 + 1024, MOST_ENTRIES))
        if value != 1 and self.values is None:
            self.values = np.ones(self.room)
            self.value = doubles(self.values)
        if self.value:
            self.value[self.size] = value
        self.column[self.size] = number
        self.size += 1
        return 0

    cdef int resize(self, i64 room) except -1:
        self.columns.resize(room, refcheck=False)
        if self.values is not None:
            self.values.resize(room, refcheck=False)
        self.column, self.value, self.room = ints(self.columns), doubles(self.values), room
        return 0


cdef bint is_list(items) except -1:
    """Text, a dict and a DataFrame can be iterated too, but would give the wrong things."""
    return hasattr(items, "__iter__") and not (
        isinstance(items, (str, bytes, dict, set, frozenset)) or hasattr(items, "columns")
    )


cdef inline str text_of(key):
    if type(key) is str:
        return <str>key
    if not isinstance(key, (str, bytes)):
        raise Unreadable(f"has {key!r:.50} as the name of a feature, which must be a string")
    return key.decode(errors="surrogateescape") if isinstance(key, bytes) else str.__str__(key)


cdef inline str joined(str prefix, str text):
    return text if prefix is None else f"{prefix}:{text}"
