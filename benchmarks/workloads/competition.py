"""Models of the UAI competitions, each given 20 seconds, against the known answers."""

import csv
import math
import tempfile
import warnings
from functools import partial

import numpy as np

import fgraph as fg
from benchmarks.harness import Answer, Contender, Workload, data_folder

SECONDS = 20
FOLDER = data_folder() / "uai"


def known_answers():
    if not FOLDER.exists():
        return []
    with open(FOLDER / "answers.tsv") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def model(known):
    warnings.simplefilter("ignore")
    g, evidence = fg.read(FOLDER / known["file"]), (FOLDER / known["file"]).with_suffix(".evid")
    return (g.condition(fg.read_evidence(evidence)) if evidence.exists() else g), known


def marginals(inputs):
    g, known = inputs
    numbers = np.array((FOLDER / known["file"]).with_suffix(".MAR").read_text().split()[2:], float)
    truth = [row[1:] for row in np.split(numbers, np.cumsum(g.n_states + 1)[:-1])]

    def solve():
        result = fg.marginals(g, time_limit=SECONDS)
        pairs = list(zip(result.to_dict().values(), truth, strict=True))
        error = max(np.abs(p - q).max() for p, q in pairs)
        distance = np.mean([np.linalg.norm(np.sqrt(p) - np.sqrt(q)) / 2**0.5 for p, q in pairs])
        log_z = float(known["log10_z"])
        is_right = error <= 1e-5 and math.isclose(
            result.log_z / math.log(10), log_z, rel_tol=6e-6, abs_tol=1e-5
        )
        notes = {"exact": bool(result.exact and is_right), "Hellinger": round(float(distance), 5)}
        miss, error = result.log_z / math.log(10) - log_z, result.standard_error / math.log(10)
        notes |= {
            "Hellinger within 0.01": bool(distance <= 0.01),
            "says exact": result.exact,
            "log10 Z": f"{miss:+.4f} ± {error:.2g}",
            "within 3 errors": abs(miss) <= 3 * error + 6e-6 * abs(log_z) + 1e-5,
        }
        return Answer(notes=notes | {"solver": result.solver})

    return solve


def scoreboard(known, score):
    best = float(known["best_log_score"])
    return {
        "best known": bool(score >= best - 1e-3),
        "possible": bool(score > -np.inf),
        "short by": f"{best - score:.4f}",
    }


def most_probable(inputs):
    g, known = inputs

    def solve():
        best = fg.most_probable(g, time_limit=SECONDS)
        is_sound = best.upper_bound >= float(known["best_log_score"]) - 1e-3
        notes = {"proven": best.optimal, "sound bound": is_sound, "solver": best.solver}
        return Answer(notes=scoreboard(known, best.log_score) | notes)

    return solve


def most_probable_by_toulbar2(inputs):
    import pytoulbar2

    g, known = inputs
    with tempfile.TemporaryDirectory() as folder:
        fg.write(g, f"{folder}/model.uai")  # with the evidence as factors
        network = pytoulbar2.CFN(resolution=7, verbose=-1)
        network.Read(f"{folder}/model.uai")

    def solve():
        try:
            found = network.Solve(timeLimit=SECONDS)
        except Exception:  # it reports running out of time this way
            found = network.GetSolutions()[-1:]
            found = found and [found[0][1]]
        return Answer(notes=scoreboard(known, g.log_score(found[0]) if found else -np.inf))

    return solve


def workload(family, about, known, contenders):
    name = f"{family}/{known['file'].removesuffix('.uai.xz')}"
    options = {"needs_data": True, "by_default": False, "timeout": 3 * SECONDS, "repeat_for": 0}
    return Workload(name, about, partial(model, known), contenders, **options)


WORKLOADS = [
    workload(
        "uai-exact" if float(known["clique_entries"]) <= 2e9 else "uai-marginals",
        "marginals and log Z of the models with reference marginals",
        known,
        [Contender("fgraph", marginals)],
    )
    for known in known_answers()
    if known["marginals_basis"] != "NA"
]
WORKLOADS += [
    workload(
        "uai-map",
        "the most probable assignment of the models with a best known score",
        known,
        [
            Contender("fgraph", most_probable),
            Contender("toulbar2", most_probable_by_toulbar2, ("pytoulbar2",)),
        ],
    )
    for known in known_answers()
    if known["best_log_score"] not in ("NA", "-inf")
]
