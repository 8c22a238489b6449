"""What a pass covered, and what it did not, in words."""

from labkit.checking.judge import Judge
from labkit.checking.sizes import Sizes
from labkit.tracing.record import Place


def summary(judge: Judge, sizes: Sizes, asked_type: str) -> str:
    tried, dtype = judge.tried, judge.trial.spec.dtype
    longest = ", ".join(str(max(lengths)) for lengths in zip(*tried, strict=True))
    values = f"all {len(tried)} sizes tried, up to" if len(tried) > 1 else "the one size tried,"
    values = f"It is right on {values} M, N, K = {longest}"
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

    count = len(set(judge.traced))
    said = [f"{values}.", f"{count} {'sizes were' if count > 1 else 'size was'} also traced."]
    unreached, once = sizes.coverage.unreached(), sizes.coverage.loops_below(2)
    if unreached:
        said.append(f"No trace reached {lines(unreached)}.")
    if once:
        said.append(f"No trace went twice round the loop on {lines(once)}.")
    if sizes.coverage.lines and not (unreached or once):
        loops = ", and every loop went round more than once" * bool(sizes.coverage.rounds)
        said.append(f"Every access was reached{loops}.")
    if judge.untraced:
        said.append(f"Some sizes could not be traced: {judge.untraced}.")
    if judge.unseen:
        said.append(f"{judge.unseen} That part was judged by its values alone.")
    return " ".join(said)
