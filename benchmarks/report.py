"""Records as text."""

from collections import defaultdict
from statistics import fmean, geometric_mean

from benchmarks.survey.cases import LIMIT

HEADING = f"{'':<26}{'warm':>10}{'ratio':>8}{'cold':>10}{'ratio':>8}{'build':>10}{'peak MB':>9}"


def summarise(records):
    """For each family of workloads, named family/member: its ratios and its yes-or-no notes."""
    families = defaultdict(list)
    for record in records:
        if record["workload"].count("/") == 1:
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


def print_standings(records):
    """For each competition: our mean score among the entrants', on the problems that were run."""
    contests = defaultdict(list)
    for record in records:
        if "entrants" in record.get("notes", {}):
            contests[record["workload"].rsplit("/", 1)[0]].append(record["notes"])
    for contest, notes in contests.items():
        scores = {
            f"{name}, 20 s": fmean(own["entrants"][name] for own in notes)
            for name in notes[0]["entrants"]
        }
        scores[f"fgraph, {notes[0]['limit']}"] = fmean(own["score"] for own in notes)
        print(f"{contest}: mean score on {len(notes)} problems")
        for name in sorted(scores, key=scores.get, reverse=True):
            print(f"  {name:<32}{scores[name]:>6.1f}")
        rounded = fmean(own["rounded score"] for own in notes)
        print(f"  fgraph scores {rounded:.1f} with its values rounded like the published ones")
        if "exact" in notes[0]:
            print(f"  {sum(own['exact'] for own in notes)} of its answers are exact")


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def row(record):
    times = "".join(
        f"{duration(record[key]):>10}{record[f'{key}_ratio']:>7.1f}x" for key in ("warm", "cold")
    )
    notes = ", ".join(
        f"{name} {value}" for name, value in record["notes"].items() if name != "entrants"
    )
    return f"{times}{duration(record['build']):>10}{record['memory'] / 1e6:>9.0f}  {notes}"


def comparisons(records):
    """Per workload with a rival: fgraph's record, and the fastest peer's or else the limit's."""
    by_workload = defaultdict(list)
    for record in records:
        by_workload[record["workload"]].append(record)
    for name, (ours, *others) in by_workload.items():
        rivals = [r for r in others if "warm_ratio" in r and "fgraph" not in r["contender"]]
        if rivals:
            yield name, ours, min(rivals, key=lambda r: (is_limit(r), r["warm_ratio"]))


def is_limit(record):
    return record["contender"].startswith(LIMIT)


def survey_table(records):
    """Markdown, with a row for each case that ran at both sizes."""
    found = {name: pair for name, *pair in comparisons(records)}
    lines = [
        "| case | fgraph | ten times the size | beside | its time over ours, small and large |",
        "|---|---|---|---|---|",
    ]
    for name, (small, rival) in found.items():
        if name.endswith("/1x") and (larger := found.get(name.replace("/1x", "/10x"))):
            ratios = " and ".join(
                "over " * ("skipped" in r) + rounded(r["warm_ratio"]) for r in (rival, larger[1])
            )
            growth = (
                f"{duration(larger[0]['warm'])} ({rounded(larger[0]['warm'] / small['warm'])}x)"
            )
            cells = f"`{name.split('/')[1]}`", duration(small["warm"]), growth, rival["contender"]
            lines.append(f"| {' | '.join(cells)} | {ratios} |")
    return "\n".join(lines) if lines[2:] else ""


def rounded(ratio):
    return f"{float(f'{ratio:.2g}'):,g}"
