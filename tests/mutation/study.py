"""How many wrong kernels the checker catches, and how many right ones it leaves alone.

python tests/mutation/study.py [MUTANTS_OF_EACH_KERNEL [SEED]]
"""

import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from originals import originals
from slips import mutants
from truth import truth

import labkit as lk


def sample(each, seed):
    """The same few mutants of each kernel, on every machine."""
    return [
        mutant
        for kernel in originals()
        if (all_of_them := mutants(kernel))
        for mutant in random.Random(f"{seed} {kernel.name} {kernel.language}").sample(
            all_of_them, min(each, len(all_of_them))
        )
    ]


def verdict(kernel):
    with tempfile.TemporaryDirectory() as folder:
        report = lk.check(kernel.load(folder), kernel.specification())
    report.trace = None  # hundreds of them would fill the memory
    return report


def examine(mutant):
    really = truth(mutant.kernel)
    return mutant, really, None if really == "broken" else verdict(mutant.kernel)


def main(each=8, seed=1):
    sys.path.append(str(Path(__file__).parents[1] / "checking"))
    import unusual

    with ThreadPoolExecutor(2) as pool:
        right = [*pool.map(verdict, originals()), *pool.map(lk.check, unusual.KERNELS.values())]
        results = list(pool.map(examine, sample(each, seed)))
    alarms = [report for report in right if not report.ok]
    wrong = [(mutant, report) for mutant, really, report in results if really == "wrong"]
    others = [(mutant, report) for mutant, really, report in results if really == "right"]
    for report in alarms:
        print(f"FALSE ALARM\n{report}\n")
    for mutant, report in wrong:
        if report.line != mutant.line:
            print(f"{'MISSED' if report.ok else 'NOT BLAMED'} {mutant}\n{report}\n")
    for mutant, report in others:
        if not report.ok:
            print(f"FAILS ONLY ITS CHECK {mutant}\n{report}\n")

    print("| Language | Really wrong | Caught | Blamed on the line |")
    for language in ("Python", "Numba", "OpenCL", "CUDA", "C", "all"):
        rows = [x for x in wrong if language in (x[0].original.language, "all")]
        caught = sum(not report.ok for _, report in rows)
        exact = sum(report.line == mutant.line for mutant, report in rows)
        print(f"| {language} | {len(rows)} | {caught} | {exact} ({exact / len(rows):.0%}) |")
    print(f"{len(right)} right kernels drew {len(alarms)} false alarms.")
    failing = sum(not report.ok for _, report in others)
    print(f"Of {len(others)} mutants that ran right, {failing} fail their check.")
    return int(bool(alarms) or any(report.ok for _, report in wrong))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
