"""Labels every pixel of a photograph from a few strokes."""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
from skimage import data

import vision

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-o", "--output", default="scribble.png")
parser.add_argument(
    "--photograph", default="astronaut", choices=["astronaut", "coffee", "chelsea", "rocket"]
)
args = parser.parse_args()

drawings = json.loads(Path(__file__).with_name("strokes.json").read_text())
image, strokes = getattr(data, args.photograph)(), drawings[args.photograph]
legend = vision.Legend.of({drawings["colours"][name]: name for name in strokes})

scribbles, before = np.zeros(image.shape[:2], np.uint8), image.copy()
for index, lines in enumerate(strokes.values()):
    points = [np.array(line) for line in lines]
    cv2.polylines(scribbles, points, False, index + 1, 5)
    cv2.polylines(before, points, False, (20, 20, 20), 8, cv2.LINE_AA)
    cv2.polylines(before, points, False, legend.colours[index], 5, cv2.LINE_AA)

labels = vision.scribble(image, scribbles)

after = vision.output.overlay(image, labels - 1, legend, opacity=0.6)
before = np.pad(before, [(0, len(after) - len(image)), (0, 8), (0, 0)], constant_values=255)
vision.output.write_image(args.output, np.hstack([before, after]))
print(f"wrote {args.output}")
