"""Times named workloads beside whichever peers are installed."""

import argparse
import fnmatch
import json
import os
from collections import defaultdict
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks import harness
from benchmarks.catalogue import WORKLOADS


def main():
    about = {name.split("/")[0]: workload.about for name, workload in WORKLOADS.items()}
    listing = "\n".join(f"  {name:<20}{text}" for name, text in about.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="names or their beginnings")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the warm times")
    args = parser.parse_args()
    chosen = [] if args.names else [name for name, w in WORKLOADS.items() if w.by_default]
    for pattern in args.names:
        chosen += fnmatch.filter(WORKLOADS, f"{pattern}*") or parser.error(f"no workload {pattern}")
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would slow NumPy
        os.environ.pop(variable, None)

    records = []
    print(f"{'':<26}{'warm':>10}{'ratio':>8}{'cold':>10}{'ratio':>8}{'build':>10}{'peak MB':>9}")
    for name in chosen:
        print(name if "/" in name else f"{name}: {WORKLOADS[name].about}")
        if WORKLOADS[name].needs_data and "FGRAPH_DATA" not in os.environ:
            print("  skipped: set FGRAPH_DATA to the data sets listed in docs/benchmarks.md")
            continue
        for record in harness.run(WORKLOADS[name]):
            records.append(record)
            print(f"  {record['contender']:<24}{record.get('skipped') or row(record)}", flush=True)
    summarise(records)
    if args.json:
        args.json.write_text(json.dumps(records, indent=1))
    if args.plot:
        plot([record for record in records if "skipped" not in record], args.plot)


def summarise(records):
    """For each family of workloads, named family/member: its ratios and its yes-or-no notes."""
    families = defaultdict(list)
    for record in records:
        if "/" in record["workload"]:
            families[record["workload"].split("/")[0], record["contender"]].append(record)
    for (family, contender), members in families.items():
        ratios = [record["warm_ratio"] for record in members if "warm_ratio" in record]
        facts = [f"{len(members)} workloads"]
        if ratios and set(ratios) != {1}:
            facts.append(
                f"ratio {geometric_mean(ratios):.1f}x (geometric mean), {min(ratios):.1f}x least"
            )
        notes = defaultdict(list)
        for record in members:
            for name, value in record.get("notes", {}).items():
                notes[name].append(value)
        for name, values in notes.items():
            if isinstance(values[0], bool):
                facts.append(f"{name} on {sum(values)} of {len(values)}")
            elif isinstance(values[0], float):
                facts.append(f"mean {name} {fmean(values):.3g}")
        print(f"{family}, {contender}: {'; '.join(facts)}")


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def row(record):
    times = "".join(
        f"{duration(record[key]):>10}{record[f'{key}_ratio']:>7.1f}x" for key in ("warm", "cold")
    )
    notes = ", ".join(f"{name} {value}" for name, value in record["notes"].items())
    return f"{times}{duration(record['build']):>10}{record['memory'] / 1e6:>9.0f}  {notes}"


def plot(records, path):
    from matplotlib.figure import Figure

    figure = Figure((8, 1 + 0.24 * len(records)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{r['workload']}: {r['contender']}" for r in records],
        [r["warm"] for r in records],
        color=["tab:blue" if r["contender"].startswith("fgraph") else "silver" for r in records],
    )
    axes.bar_label(bars, [duration(r["warm"]) for r in records], padding=3)
    axes.set(xscale="log", xlabel="seconds, warm (shorter is better)")
    axes.margins(x=0.12, y=0.01)
    axes.invert_yaxis()
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    main()
