"""A worker's variables at one moment."""

from typing import NamedTuple, Protocol, TypeAlias

#: A number, a pointer such as "&A[1, 0]", an array or a struct. A part that is unset is None.
VariableValue: TypeAlias = "float | str | list[VariableValue] | dict[str, VariableValue] | None"
Variables = dict[str, VariableValue]


class Scope(NamedTuple):
    variables: Variables  #: the innermost first
    #: The counters of the running loops, the outermost first. Two may have the same name.
    counters: tuple[tuple[str, VariableValue], ...] = ()


class Scopes(Protocol):
    """A sequence with the scope at each of several consecutive accesses."""

    def __len__(self) -> int: ...

    def __getitem__(self, event: int, /) -> Scope: ...
