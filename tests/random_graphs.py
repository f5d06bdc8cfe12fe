"""The long run of random graphs: `python tests/random_graphs.py COUNT [FIRST_SEED]`. See tests/fuzzing.

It goes on until COUNT graphs have been judged. Each fault gets a line with its seed and the rules that it needs, and
the first of each kind is shrunk and printed. With a COUNT of 1 and that seed, any other is too.

`python tests/random_graphs.py --surgery COUNT [FIRST_SEED]` tries the options that change the inputs or outputs.
"""

import sys
from itertools import count

from fuzzing.cases import random_case
from fuzzing.judge import Judge, Tally
from fuzzing.shrinking import needed_rules, shrink
from fuzzing.surgery import examine_surgery, surgery_case

from onnxwright.api.rules import every_rule


def main(graphs, first_seed=0):
    tally, kinds, seeds = Tally(), set(), count(first_seed)
    with Judge() as judge:
        while tally.judged < graphs:
            case = random_case(seed := next(seeds))
            tally.add(outcome := judge.examine(case))
            if outcome.fault:
                kind = f"{outcome.fault}, with {', '.join(needed_rules(judge, case, outcome)) or 'no one rule'}"
                print(f"seed {seed}: {kind}: {' '.join(outcome.detail.split())[:200]}", flush=True)
                if kind not in kinds:
                    kinds.add(kind)
                    small, outcome = shrink(judge, case, outcome)
                    print(f"{small}\n{outcome.detail}\nfired: {', '.join(sorted(outcome.fired))}\n", flush=True)
    idle = [rule.name for rule in every_rule() if rule.name not in tally.fired]
    print(f"{tally}\nThe next seed is {next(seeds)}. Rules that never fired: {', '.join(idle) or 'none'}")
    return int(bool(tally.faults))


def surgery(cases, first_seed=0):
    tally = Tally()
    with Judge(examine_surgery) as judge:
        for seed in range(first_seed, first_seed + cases):
            tally.add(outcome := judge.examine(case := surgery_case(seed)))
            if outcome.fault:
                print(f"seed {seed}: {outcome.fault}: {outcome.detail}\n{case}\n", flush=True)
    print(tally)
    return int(bool(tally.faults))


if __name__ == "__main__":
    if sys.argv[1] == "--surgery":
        sys.exit(surgery(*map(int, sys.argv[2:])))
    sys.exit(main(*map(int, sys.argv[1:])))
