"""A real server under faults: python -m perf.faults [TRIAL[=SIZE]...] [--seed N]

With no trial named, all run at full size, in about ten minutes. A trial that fails raises. Everything stays
on loopback and in a temporary folder. The tests run the same trials, smaller. Linux only.
"""

import argparse
import tempfile
from pathlib import Path

from perf import fault_inputs, fault_loads, fault_storage

TRIALS = {
    "kills": (fault_loads.kills, 200),
    "cuts": (fault_loads.cuts, 30),
    "stalled": (fault_loads.stalled, 200_000),
    "fleet": (fault_loads.fleet, 100_000),
    "malformed": (fault_inputs.malformed, 100_000),
    "fuzz_requests": (fault_inputs.fuzz_requests, 10_000),
    "fuzz_snapshots": (fault_inputs.fuzz_snapshots, 3_000),
    "fuzz_state": (fault_inputs.fuzz_state, 5_000),
    "limits": (fault_inputs.limits, 100),
    "big_checkpoint": (fault_storage.big_checkpoint, 650_000),
    "checkpoint_delay": (fault_storage.checkpoint_delay, 650_000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL[=SIZE]", help=", ".join(TRIALS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chosen = [text.partition("=") for text in arguments.trials or TRIALS]
    if unknown := [name for name, _, _ in chosen if name not in TRIALS]:
        parser.error(f"there is no trial {unknown[0]}: choose from {', '.join(TRIALS)}")
    for name, _, size in chosen:
        trial, full_size = TRIALS[name]
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {trial(Path(folder), int(size or full_size), arguments.seed)}", flush=True)


if __name__ == "__main__":
    main()
