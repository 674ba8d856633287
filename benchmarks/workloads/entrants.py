"""The final problems of the UAI 2022 competition, scored as its entrants were, on one thread."""

import csv
import math
import os
import warnings
from functools import partial

import fgraph as fg
from benchmarks.harness import SECONDS_VARIABLE, Answer, Contender, Workload, data_folder
from fgraph.io.evidence import read_query

FOLDER = data_folder() / "uai2022"
TASKS = {"mpe": "the most probable assignment", "mmap": "marginal MAP", "pr": "log Z"}


def known_answers(task):
    if not (FOLDER / task).exists():
        return []
    with open(FOLDER / task / "answers.tsv") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def problem(task, known):
    warnings.simplefilter("ignore")
    g, folder = fg.read(FOLDER / task / known["model"]), FOLDER / task
    if known["evidence"] != "NA":
        g = g.condition(fg.read_evidence(folder / known["evidence"]))
    return g, read_query(folder / known["query"], g.n_variables) if task == "mmap" else None, known


def competition_score(log10, known):
    """0 at the organisers' baseline, and 100 at the best that any entrant found in an hour."""
    baseline, best = float(known["baseline_log10"]), float(known["best_log10"])
    return 100.0 if log10 >= best else 100 * max(log10 - baseline, 0) / (best - baseline or 1)


def standing(known, seconds, score, rounded_score):
    return {
        "score": round(float(score), 2),
        "rounded score": round(float(rounded_score), 2),
        "limit": f"{seconds:g} s",
        "entrants": {
            name.removesuffix("@20s"): float(own)
            for name, own in known.items()
            if name.endswith("@20s")
        },
    }


def contest(inputs):
    g, asked, known = inputs
    seconds = float(os.environ.get(SECONDS_VARIABLE, 20))
    call = fg.most_probable if asked is None else partial(fg.marginal_map, variables=asked)

    def solve():
        answer = Answer(call(g, time_limit=seconds, threads=1))
        answer.convert = partial(judge, answer.notes)
        return answer

    def judge(notes, result):
        """The value comes from the states alone, not from what the call claims."""
        if asked is None:
            value = g.log_score(result.states)
        else:
            given = g.condition(asked, states=result[asked])
            value = fg.log_partition(given, solver=fg.JunctionTree(), on_impossible="nan").log_z
        log10 = value / math.log(10)
        scores = [competition_score(own, known) for own in (log10, round(log10, 1))]
        notes |= standing(known, seconds, *scores) | {
            "log10": f"{log10:.2f} of {known['best_log10']}",
            "proven": result.optimal,
        }

    return solve


def partition_contest(inputs):
    g, _, known = inputs
    seconds = float(os.environ.get(SECONDS_VARIABLE, 20))
    truth, baseline = float(known["log10_z"]), float(known["baseline_log10"])

    def solve():
        result = fg.log_partition(g, time_limit=seconds, threads=1)
        log10 = result.log_z / math.log(10)
        scores = [
            max(100 * (1 - abs(own - truth) / abs(baseline - truth)), 0)
            for own in (log10, round(log10, 2))
        ]
        notes = standing(known, seconds, *scores) | {
            "log10": f"{log10:.3f} of {truth}",
            "standard error": f"{result.standard_error / math.log(10):.2g}",
            "exact": result.exact,
            "solver": result.solver,
        }
        return Answer(notes=notes)

    return solve


WORKLOADS = [
    Workload(
        f"uai2022/{task}/{known['name']}",
        f"{about}, with the competition's score beside the entrants'",
        partial(problem, task, known),
        [Contender("fgraph", partition_contest if task == "pr" else contest)],
        needs_data=True,
        by_default=False,
        timeout=7200,
        repeat_for=0,
    )
    for task, about in TASKS.items()
    for known in known_answers(task)
]
