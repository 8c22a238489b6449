"""What a pass covered, and what it did not, in words."""

from collections.abc import Sequence

from labkit.checking.judge import Judge
from labkit.checking.sizes import PAST_16_BITS, SizeSearch
from labkit.tracing.record import Place


def summary(
    judge: Judge, sizes: SizeSearch, asked_type: str, conditions: Sequence[str], is_own_choice: bool
) -> str:
    tried, dtype = judge.tried, judge.trial.spec.dtype
    longest = max(map(max, tried))
    count = {1: "the one size", 2: "both sizes"}.get(len(tried), f"all {len(tried)} sizes")
    values = f"It is right on {count} tried"
    if len(tried) > 2:
        values += f", up to {longest:,} along an axis"
    if restriction := judge.trial.kernel.restriction:
        values = f"It takes only {restriction}. {values}"
    if dtype != asked_type:
        values += f", in {dtype}"
    if judge.corners:
        values += ", and on extreme inputs"
    values += "".join(f", and with {condition}" for condition in conditions)
    if is_own_choice and (left := _not_reached(judge, sizes)):
        values += f". No size reached {left}"
    if not judge.traced:
        return (
            f"{values}. Only its values were judged, so a race or an overrun may be hidden. It "
            f"could not be traced: {judge.untraced}."
        )

    def lines(places: list[Place]) -> str:
        named = [
            f"{x.line} of {sizes.sources[x.source].name}" if x.source else str(x.line)
            for x in places
        ]
        listed = ", ".join(named if len(named) <= 6 else [*named[:6], "..."])
        return f"lines {listed}" if len(named) > 1 else f"line {listed}"

    traced = len(set(judge.traced))
    said = [f"{values}.", f"{traced} {'sizes were' if traced > 1 else 'size was'} also traced."]
    unreached, once = sizes.coverage.unreached(), sizes.coverage.loops_below(2)
    if unreached:
        said.append(f"No trace reached all of {lines(unreached)}.")
    if once:
        said.append(f"No trace had a second iteration of the loop on {lines(once)}.")
    if sizes.coverage.lines and not (unreached or once):
        loops = ", and every loop had more than one iteration" if sizes.coverage.rounds else ""
        what = "statement" if sizes.is_python else "read and write"
        said.append(f"Every {what} in the source ran{loops}.")
    if judge.untraced:
        said.append(f"Some sizes could not be traced: {judge.untraced}.")
    if fault := next((outcome.fault for outcome in judge.unseen.values()), None):
        said.append(f"{fault.message} That part was judged by its values alone.")
    return " ".join(said)


def _not_reached(judge: Judge, sizes: SizeSearch) -> str:
    """Name a constant that no size reached, and the axes where a 16-bit index was not tested."""
    spec, longest = judge.trial.spec, [max(x) for x in zip(*judge.tried, strict=True)]
    doubled = ((2, 1, 1), (1, 2, 1), (1, 1, 2))
    used = [axis for axis, size in enumerate(doubled) if spec.volume(size) > 1]
    beyond = [x for x in sizes.numbers if x >= max(longest)]
    left = [f"its constant {min(beyond):,}"] if beyond else []
    short = ["MNK"[axis] for axis in used if longest[axis] < PAST_16_BITS]
    if short and not sizes.is_python:
        left.append(f"65,536 along {' or '.join(short)}, where an index of 16 bits would fail")
    return ", or ".join(left)
