"""Depth from scikit-image's motorcycle stereo pair, by TRW-S on a grid."""

import argparse
import sys
import time

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import color, data, transform

import fgraph as fg


def census(image, radius=2):
    """For each pixel, which of its neighbours are darker: a description that ignores lighting."""
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, radius, mode="edge"), (2 * radius + 1,) * 2
    )
    darker = (windows < image[..., None, None]).reshape(*image.shape, -1)
    return darker @ (1 << np.arange(darker.shape[-1]))


def matching_cost(left, right, n_disparities):
    """How badly each left pixel matches the right pixel d to its left: (height, width, d)."""
    codes = census(left), census(right)
    cost = np.full((*left.shape, n_disparities), 8.0)
    for d in range(n_disparities):
        cost[:, d:, d] = np.bitwise_count(codes[0][:, d:] ^ codes[1][:, : left.shape[1] - d])
    return ndimage.uniform_filter(cost, (3, 3, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="stereo.png")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the images by this")
    args = parser.parse_args()
    photo, other, truth = data.stereo_motorcycle()
    left, right = (transform.rescale(color.rgb2gray(i), args.scale) for i in (photo, other))
    truth = args.scale * transform.resize(truth, left.shape, order=0, anti_aliasing=False)
    cost = matching_cost(left, right, n_disparities=round(64 * args.scale))

    started = time.perf_counter()
    g = fg.FactorGraph()
    x = g.add_variables(left.shape, states=cost.shape[-1])
    g.add_unaries(x, energies=cost)
    edges = fg.grid_edges(x)
    contrast = np.abs(np.diff(left.ravel()[edges])).ravel()
    g.add_factors(edges, fg.TruncatedLinear(weight=np.where(contrast < 0.03, 4.0, 1.5), cap=5))
    solver = fg.TRWS(tol=0, max_iter=20)
    best = fg.most_probable(g, solver=solver, dtype="float32", progress=sys.stderr.isatty())
    seconds = time.perf_counter() - started

    known = np.isfinite(truth)
    panels = {"Best match per pixel": cost.argmin(axis=-1), "fgraph": best[x], "Truth": truth}
    figure = Figure((11, 7.9), layout="constrained")
    first, *others = figure.subplots(2, 2).ravel()
    first.imshow(photo)
    first.set_title("Left image (Middlebury 2014)")
    for axes, (title, disparity) in zip(others, panels.items(), strict=True):
        wrong = np.mean(np.abs(disparity[known] - truth[known]) > 2 * args.scale)
        axes.imshow(disparity, cmap="turbo", vmin=0, vmax=cost.shape[-1])
        axes.set_title(title if title == "Truth" else f"{title}: {wrong:.1%} wrong")
    for axes in figure.axes:
        axes.set_axis_off()
    figure.savefig(args.output, dpi=90)
    print(f"energy {-best.log_score:,.0f}; none is below {-best.upper_bound:,.0f}")
    print(f"{x.size:,} variables with {cost.shape[-1]} states in {seconds:.1f} s: {args.output}")


if __name__ == "__main__":
    main()
