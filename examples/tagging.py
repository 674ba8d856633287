"""Learns to find the amount, the unit and the food in lines of recipes, also for new foods."""

import random

from fgraph.learn import Tagger

AMOUNTS = ["1", "2", "3", "250", "1 1/2", "3/4", "a few", "half a"]
UNITS = ["", "", "g", "cup", "cups", "tbsp", "pinch", "large tin", "heaped spoons"]
LINKS = ["", "of", "fresh", "of your best"]
NOTES = ["", "", ", chopped", ", to taste", "( optional )", ", cut into 2 cm cubes"]
KNOWN = [
    "flour",
    "eggs",
    "olive oil",
    "red onions",
    "salt",
    "brown sugar",
    "dark soy sauce",
    "milk",
]
NEW = ["leeks", "coconut cream", "rice", "smoked sweet paprika"]


def line(foods, rng):
    """Words, and their BIO tags: B- begins a chunk, I- continues it, and O is outside any."""
    words, tags = [], []
    kinds = ["amount", "unit", None, "food", None]
    for kind, choices in zip(kinds, [AMOUNTS, UNITS, LINKS, foods, NOTES], strict=True):
        for i, word in enumerate(rng.choice(choices).split()):
            words.append(word)
            tags.append(f"{'I' if i else 'B'}-{kind}" if kind else "O")
    return words, tags


def features(words):
    return [
        {"bias": 1.0, "word": word, "number": word[0].isdigit(), "before": before, "after": after}
        for before, word, after in zip(["^", *words[:-1]], words, [*words[1:], "$"], strict=True)
    ]


rng = random.Random(0)
lines, y = zip(*(line(KNOWN, rng) for _ in range(200)), strict=True)
tagger = Tagger(l1=0.1, l2=0.2).fit([features(words) for words in lines], y)

lines, y = zip(*(line(NEW, rng) for _ in range(100)), strict=True)
accuracy = tagger.score([features(words) for words in lines], y)
print(f"{accuracy:.1%} of the words are tagged right in lines with new foods")
for name, tag, weight in tagger.top_weights(3, "B-food"):
    print(f"{weight:5.2f}  {name} -> {tag}")

words = ["2", "cups", "of", "wild", "rice", ",", "rinsed"]
for tags, probability in tagger.n_best(features(words), 2):
    print(f"{probability:5.2f} ", *map("{}/{}".format, words, tags))
