"""What a pass covered, and what it did not, in words."""

from labkit.checking.judge import Judge
from labkit.checking.sizes import Sizes
from labkit.tracing.record import Place


def summary(judge: Judge, sizes: Sizes, asked_type: str) -> str:
    tried, dtype = judge.tried, judge.trial.spec.dtype
    longest = max(map(max, tried))
    count = {1: "the one size", 2: "both sizes"}.get(len(tried), f"all {len(tried)} sizes")
    values = f"It is right on {count} tried" + f", up to {longest:,} along an axis" * (
        len(tried) > 2
    )
    if restriction := judge.trial.kernel.restriction:
        values = f"It takes only {restriction}. {values}"
    values += f", in {dtype}" * (dtype != asked_type) + ", and on extreme inputs" * judge.corners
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
        return (
            "line"
            + "s" * (len(named) > 1)
            + " "
            + ", ".join(named[:6])
            + ", ..." * (len(named) > 6)
        )

    traced = len(set(judge.traced))
    said = [f"{values}.", f"{traced} {'sizes were' if traced > 1 else 'size was'} also traced."]
    unreached, once = sizes.coverage.unreached(), sizes.coverage.loops_below(2)
    if unreached:
        said.append(f"No trace reached {lines(unreached)}.")
    if once:
        said.append(f"No trace had a second iteration of the loop on {lines(once)}.")
    if sizes.coverage.lines and not (unreached or once):
        loops = ", and every loop had more than one iteration" * bool(sizes.coverage.rounds)
        said.append(f"Every read and write in the source ran{loops}.")
    if judge.untraced:
        said.append(f"Some sizes could not be traced: {judge.untraced}.")
    if fault := next((outcome.fault for outcome in judge.unseen.values()), None):
        said.append(f"{fault.message} That part was judged by its values alone.")
    return " ".join(said)
