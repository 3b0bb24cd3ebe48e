"""How often each kind of 95% interval that rotelab prints holds the truth, as a Markdown table."""

import argparse
import sys
import time
from importlib import import_module

import pandas as pd

MODULES = ("intervals_profile", "intervals_across", "intervals_examples")
LOWEST = 0.9


def in_words(row):
    if not row.printed:
        return f"{row.case} (never printed)"
    printed = f" (printed in {row.printed:.0%})" if row.printed < 0.995 else ""
    return f"{row.case} {row.coverage:.0%}{printed}"


def markdown(table):
    """Returns a row for each kind of interval, with its lowest coverage and that in every case."""
    lines = ["| interval | lowest | coverage in each case |", "|---|---|---|"]
    for kind, rows in table.groupby(level=0, sort=False):
        lines.append(f"| {kind} | {rows['coverage'].min():.1%} | {'; '.join(map(in_words, rows.itertuples()))} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", nargs="+", default=MODULES, choices=MODULES)
    parser.add_argument("--match", default="", help="run only the cases whose name holds this text")
    parser.add_argument("--trials", type=int, help="of every case, in place of its own number")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    results = []
    for case in (case for module in args.modules for case in import_module(module).CASES if args.match in case.name):
        started = time.process_time()
        results.append(case.run(args.trials, args.seed).assign(case=case.name))
        lowest, seconds = results[-1]["coverage"].min(), time.process_time() - started
        print(f"{case.name}: at least {lowest:.1%}, in {seconds:.0f} s", file=sys.stderr, flush=True)
    table = pd.concat(results)
    print(markdown(table))
    print(f"\n{table['trials'].min()} to {table['trials'].max()} trials a case, {time.process_time():.0f} CPU seconds.")
    return int((table["coverage"] < LOWEST).any())


if __name__ == "__main__":
    sys.exit(main())
