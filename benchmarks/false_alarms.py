"""The fresh cases of `fidelity check --seed N` for many seeds, and how many seeds fail.

The corpus and the witnesses are the same for every seed, so they are left out. Tasks of one layout
run together, to share their compilation.
"""

import argparse
from dataclasses import replace

from fidelity.commands.choice import gates_to_check
from fidelity.commands.gate import Selection
from fidelity.search.plan import plan, run_task
from fidelity.search.workers import Workers

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", help="names, or files")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    with Workers() as workers:
        for name in options.suites:
            suite = gates_to_check(Selection(name))[0][0].suite
            plans = workers.map(plan, [(suite, [], suite.check_cases, seed) for seed in seeds])
            tasks = [
                (seed, replace(t, corpus=False))
                for seed, each in zip(seeds, plans, strict=True)
                for t in each
            ]
            tasks.sort(key=lambda pair: pair[1].layout)
            failed, cases, nearest = set(), 0, 0.0
            for (seed, _), tally in zip(
                tasks, workers.map(run_task, ((suite, t) for _, t in tasks)), strict=True
            ):
                cases += tally.cases
                shares = [r.worst.score / suite.limit(k) for k, r in tally.rows.items() if r.worst]
                nearest = max([nearest, *shares])
                for key, found in tally.failures.items():
                    failed.add(seed)
                    print(seed, key, found.score, suite.inputs.describe(found.case))
            print(
                f"{suite.name}: {len(failed)} of {len(seeds)} seeds fail in {cases:,} cases; "
                f"the highest score is {nearest:.2f} of its tolerance",
                flush=True,
            )
