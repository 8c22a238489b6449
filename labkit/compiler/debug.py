"""The debug records of LLVM IR: the types, scopes and lines that the source had."""

import math
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,()]+)')
_KINDS = {"float": "f", "signed": "i", "unsigned": "u", "boolean": "u", "UTF": "u"}
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
#: An array of more structs than this is shown as one array of numbers.
_MOST_STRUCTS = 16
#: The record of a block or a function, and the record of the call at which it was inlined.
DebugScope = tuple[str, str]


class Type(NamedTuple):
    """A number, a pointer, a struct, or an array of any of those."""

    name: str
    size: int  #: the bytes of one element
    dtype: np.dtype | None = None
    shape: tuple[int, ...] = ()  #: a length that only a run knows is 0
    lanes: int = 0  #: 4 if each element is a float4, and 0 if it is no vector
    members: tuple[tuple[str, int, "Type"], ...] = ()  #: the name, offset and type of each member
    is_pointer: bool = False
    is_const: bool = False

    @property
    def nbytes(self) -> int:
        return self.size * math.prod(self.shape)

    @property
    def registers(self) -> int:
        """The number of scalars and vectors that a value of this type holds."""
        return math.prod(self.shape) * max(1, sum(x.registers for *_, x in self.members))

    def arrays(self, name: str, offset: int = 0) -> Iterator["Field"]:
        """Yield the arrays of numbers in a variable. A vector's lanes lengthen the last axis."""
        *outer, last = self.shape or (1,)
        if self.dtype is not None:
            yield Field(name, offset, (*outer, last * self.size // self.dtype.itemsize), self.dtype)
        elif math.prod(self.shape) in range(1, _MOST_STRUCTS + 1):
            for number, index in enumerate(np.ndindex(self.shape)):
                owner, start = name + "".join(f"[{i}]" for i in index), offset + number * self.size
                for member, within, kind in self.members:
                    yield from kind.arrays(f"{owner}.{member}", start + within)
        elif first := next(self._replace(shape=()).arrays(name), None):
            yield from self._replace(dtype=first.dtype).arrays(name, offset)


class Field(NamedTuple):
    """An array of numbers within a variable."""

    name: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class DebugInfo:
    """The debug records of one module. The methods take a record's name, such as "!12"."""

    def __init__(self, ir: str) -> None:
        self._texts = dict(re.findall(r"(?m)^(!\d+) = (.*)", ir))
        self.fields, self.type = cache(self._fields), cache(self._type)

    def _fields(self, record: str) -> dict[str, str]:
        found = _FIELD.findall(self._texts.get(record, ""))
        return {key: _unquoted(value) if value[0] == '"' else value for key, value in found}

    def text(self, record: str) -> str:
        return self._texts.get(record, "")

    def items(self, record: str) -> list[str]:
        """Return the names of the records in a list."""
        return re.findall(r"!\d+", self._texts.get(record, ""))

    def parameters(self, function: str) -> list[dict[str, str]]:
        found = (x for x, text in self._texts.items() if "arg: " in text)
        own = (x for x in map(self.fields, found) if x.get("scope") == function)
        return sorted(own, key=lambda x: int(x["arg"]))

    def places(self, location: str) -> Iterator[tuple[str, int, int]]:
        """Yield a location's file, line and column, and then those of each call that inlined it."""
        while found := self.fields(location):
            yield self.file_of(found["scope"]), int(found["line"]), int(found.get("column", 0))
            location = found.get("inlinedAt", "")

    def file_of(self, record: str) -> str:
        return self.fields(self.fields(record).get("file", "")).get("filename", "")

    def scopes(self, location: str) -> Iterator[DebugScope]:
        """Yield the blocks and functions that contain a location, from the inside out."""
        while found := self.fields(location):
            scope, location = found["scope"], found.get("inlinedAt", "")
            while scope:
                yield scope, location
                is_block = "DILexicalBlock" in self._texts[scope]
                scope = self.fields(scope)["scope"] if is_block else ""

    def pointer(self, record: str) -> dict[str, str]:
        """Return the fields of a pointer type, without the typedefs and qualifiers around it."""
        while (found := self.fields(record)) and found.get("tag") not in _POINTERS:
            record = found.get("baseType", "")
        return found

    def _type(self, record: str) -> Type:
        found = self.fields(record)
        tag, name = found.get("tag", ""), found.get("name", "")
        size = int(found.get("size", 0)) // 8
        if "encoding" in found:
            kind = _KINDS.get(found["encoding"].split("_")[2])
            is_known = kind and size <= 8 and name != "__bf16"
            return Type(name, size, np.dtype(f"{kind}{size}") if is_known else None)
        if tag in _POINTERS:
            return Type("pointer", 8, is_pointer=True)
        if "baseType" not in found:
            return self._struct(found, name, size)
        base = self.type(found["baseType"])
        if tag != "DW_TAG_array_type":
            is_const = base.is_const or tag == "DW_TAG_const_type"
            return base._replace(name=name or base.name, is_const=is_const)
        counts = [self.fields(x).get("count", "") for x in self.items(found["elements"])]
        shape = tuple(int(count) if count.isdigit() else 0 for count in counts)
        if "DIFlagVector" in found.get("flags", ""):
            return base._replace(size=size, lanes=shape[0])
        return base._replace(shape=shape + base.shape)

    def _struct(self, found: dict[str, str], name: str, size: int) -> Type:
        members: list[tuple[str, int, Type]] = []
        for x in map(self.fields, self.items(found.get("elements", ""))):
            if x.get("tag") in ("DW_TAG_member", "DW_TAG_inheritance") and not re.search(
                "Static|BitField", x.get("flags", "")
            ):
                offset, kind = int(x.get("offset", 0)) // 8, self.type(x["baseType"])
                if "name" in x:
                    members.append((x["name"], offset, kind))
                else:
                    members += [(n, offset + within, y) for n, within, y in kind.members]
        if found.get("tag") == "DW_TAG_union_type":
            members = sorted(members, key=lambda x: -x[2].nbytes)[:1]
        if members and re.fullmatch(r"u?(char|short|int|(long)+|half|float|double)[1-4]", name):
            return Type(name, size, members[0][2].dtype, lanes=len(members))  # CUDA's vectors
        return Type(name, size, members=tuple(x for x in members if not x[0].startswith("lk_")))


def _unquoted(text: str) -> str:
    data = re.sub(rb"\\([0-9A-F]{2})", lambda x: bytes([int(x[1], 16)]), text[1:-1].encode())
    return data.decode(errors="replace")
