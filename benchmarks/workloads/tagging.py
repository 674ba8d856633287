"""Chunking the sentences of CoNLL-2000, from the same feature dicts to labels."""

import itertools
import lzma
import tempfile
import warnings
from functools import partial
from pathlib import Path

from benchmarks.harness import Answer, Contender, Workload, data_folder

LEARN, CRFSUITE = ("fgraph.learn",), ("pycrfsuite",)
ITERATIONS = 200
PRIORS = {"l2": (0.0, 1.0), "l1-l2": (0.1, 0.2)}


def features_of(words, tags):
    """A word's form and part of speech, those of two neighbours on each side, and pairs of tags."""
    items = []
    for word, tag in zip(words, tags, strict=True):
        item = {"bias": 1.0, "word": word.lower(), "suffix3": word[-3:], "suffix2": word[-2:]}
        item |= {"upper": word.isupper(), "title": word.istitle(), "digit": word.isdigit()}
        items.append(item | {"pos": tag, "pos2": tag[:2]})
    for side, step in (("-2", -2), ("-1", -1), ("+1", 1), ("+2", 2)):
        names = {key: f"{side}:{key}" for key in ("word", "title", "upper", "pos", "pos2")}
        for i, item in enumerate(items):
            if 0 <= i + step < len(items):
                item |= {name: items[i + step][key] for key, name in names.items()}
            else:
                item[f"{side}:nothing"] = True
    for i in range(1, len(items)):
        items[i]["-1,0:pos"] = items[i - 1]["0,+1:pos"] = f"{tags[i - 1]} {tags[i]}"
    return items


def read(part):
    text = lzma.decompress((data_folder() / "conll2000" / f"{part}.txt.xz").read_bytes()).decode()
    columns = [
        list(zip(*map(str.split, sentence.splitlines()), strict=True))
        for sentence in text.strip().split("\n\n")
    ]
    return [features_of(*own[:2]) for own in columns], [list(own[2]) for own in columns]


def sentences():
    return *read("train"), *read("test")


def chunks_of(sequences):
    """As the shared task's script reads them: an I- tag that continues nothing starts a chunk."""
    chunks, kind, first = set(), None, 0
    for i, label in enumerate(itertools.chain.from_iterable([*own, "O"] for own in sequences)):
        if label != f"I-{kind}":
            if kind:
                chunks.add((first, i, kind))
            kind, first = label[2:], i
    return chunks


def f1(truth, predicted):
    right, found = chunks_of(truth), chunks_of(predicted)
    return round(200 * len(right & found) / (len(right) + len(found)), 2)


def fit_by_fgraph(X, y, path, l1, l2, max_iter):
    """Returns the steps taken, and what tags a list of sentences and what tags one."""
    from fgraph.learn import Tagger

    tagger = Tagger(l1, l2, max_iter).fit(X, y)
    tagger.save(path)
    return tagger.crf_.n_iter_, tagger.predict, tagger.predict_single


def fit_by_crfsuite(X, y, path, l1, l2, max_iter):
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for items, labels in zip(X, y, strict=True):
        trainer.append(items, labels)
    options = {"max_iterations": max_iter, "feature.possible_transitions": True}
    trainer.set_params({"c1": l1, "c2": l2 / 2, **options})
    trainer.train(str(path))
    tagger.open(str(path))
    return len(trainer.logparser.iterations), lambda X: list(map(tagger.tag, X)), tagger.tag


def fitting(fit, prior, data):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            n_steps, tag_all, _ = fit(*data[:2], path := Path(folder, "model"), *prior, ITERATIONS)
            notes = {"iterations": n_steps, "file, kB": path.stat().st_size // 1000}

        def scored(_):
            notes["F1"] = f1(data[3], tag_all(data[2]))
            return notes["F1"]

        return Answer(None, notes, convert=scored)

    return run


def tagging(fit, is_single, data):
    """Tagging takes as long after a few steps of training as after all of them."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        _, tag_all, tag_one = fit(*data[:2], Path(folder, "model"), *PRIORS["l2"], 3)
    X = data[2]
    run = (lambda: list(map(tag_one, X))) if is_single else partial(tag_all, X)
    return lambda: Answer(run(), count=len(X), unit="sentence")


def _workload(name, about, job, setting, **options):
    contenders = [
        Contender("fgraph", partial(job, fit_by_fgraph, setting), LEARN),
        Contender("crfsuite", partial(job, fit_by_crfsuite, setting), CRFSUITE),
    ]
    return Workload(name, about, sentences, contenders, needs_data=True, **options)


WORKLOADS = [
    *(
        _workload(
            f"conll2000-fit/{name}",
            "from 8,936 sentences of feature dicts to a saved chunker",
            fitting,
            prior,
            agree=lambda ours, theirs: abs(ours - theirs) < 0.2,
            by_default=False,
            repeat_for=0.1,
        )
        for name, prior in PRIORS.items()
    ),
    *(
        _workload(f"conll2000-tag/{name}", "chunk 2,012 sentences", tagging, name == "singly")
        for name in ("singly", "together")
    ),
]
