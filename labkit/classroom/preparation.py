"""Deciding which code of the instructor's and of the student's runs before a check cell."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from labkit.checking.notebooks import Piece, needed, pieces_of
from labkit.classroom.answers import Preparation


class SourceCell(NamedTuple):
    """A code cell of the instructor's notebook."""

    #: A "given" cell is read-only. A "plain" one has no role in nbgrader.
    role: Literal["given", "plain", "answer", "check"]
    text: str


def preparation(
    source: Sequence[SourceCell], hand_in: Mapping[str, str], allow: Sequence[str]
) -> Preparation:
    """Return what runs before the last cell of `source`. `hand_in` is the student's code above."""
    cells = {f"given cell {n}": cell for n, cell in enumerate(source, 1)}
    theirs = pieces_of(hand_in)
    pieces = pieces_of({name: cell.text for name, cell in cells.items()})
    role = {piece: cells[piece.cell].role for piece in pieces}
    check = [piece for piece in pieces if piece.cell == f"given cell {len(source)}"]
    pieces, answers = _without_solutions(pieces, role, theirs)

    def needs_answer(piece: Piece) -> bool:
        return not answers.isdisjoint(needed(pieces, start=[piece]))

    # Read-only cells run whole, for their effects too. Of the others, only what is needed runs.
    whole = [x for x in pieces if role.get(x) == "given" and not needs_answer(x)]
    chosen = needed(pieces, start=[*whole, *check])
    used = {name for piece in chosen for name in piece.uses | piece.uses_later}
    asked = {name for piece in answers.intersection(chosen) for name in piece.binds} & used
    chosen = [piece for piece in chosen if piece not in answers and piece not in check]

    # A plain cell that the student deleted still counts. A change to a given name does not.
    fixed = {name for piece in whole for name in piece.binds}
    fixed -= {"*", *(name for piece in answers for name in piece.binds)}
    theirs = [*(piece for piece in pieces if role.get(piece) == "plain"), *theirs]
    return Preparation(
        [piece for piece in chosen if not needs_answer(piece)],
        needed([piece for piece in theirs if piece.binds - fixed], asked),
        asked,
        [piece for piece in chosen if needs_answer(piece)],
        allow,
    )


def _without_solutions(
    pieces: list[Piece], role: Mapping[Piece, str], theirs: list[Piece]
) -> tuple[list[Piece], set[Piece]]:
    """Return the pieces with each solution reduced to the names it defines, and those solutions."""
    known = {name for piece in pieces for name in piece.binds}
    given = {name for piece in pieces if role[piece] != "answer" for name in piece.binds}
    # An answer cell may have no solution, and then only the check names the answer.
    unknown = {name for piece in theirs for name in piece.binds} - known - {"*", *dir(builtins)}
    kept = [Piece("", "", SyntaxError(), set() if "*" in given else unknown)]
    answers = set(kept)
    for piece in pieces:
        if role[piece] == "answer":
            names = piece.binds - (given if piece.is_import else set()) - {"*"}
            answers.add(piece := replace(piece, binds=names, uses=set(), uses_later=set()))
        kept.append(piece)
    return kept, answers
