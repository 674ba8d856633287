"""Records as one picture: how much longer than fgraph each rival takes."""

from benchmarks.report import comparisons, is_limit


def plot(records, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter

    marks = {}  # by the row's label
    for name, _, rival in comparisons(records):
        case = name.removeprefix("survey/").removesuffix("/1x").removesuffix("/10x")
        marks.setdefault(case, []).append((name.endswith("/10x"), rival))
    figure = Figure((9, 1.4 + 0.21 * len(marks)), layout="constrained")
    axes = figure.subplots()
    for row, rivals in enumerate(marks.values()):
        for is_large, rival in rivals:
            kind, colour = ("limit", "tab:orange") if is_limit(rival) else ("peer", "tab:blue")
            label = f"a {kind}, ten times the size" if is_large else f"a {kind}"
            fill = colour if is_large else "white"
            axes.plot(rival["warm_ratio"], row, "o", color=colour, mfc=fill, label=label)
    for ratio, colour in ((0.5, "tab:orange"), (1, "grey"), (2, "tab:blue")):
        axes.axvline(ratio, color=colour, linewidth=0.8, linestyle="-" if ratio == 1 else "--")
    labels = [f"{case} ({rivals[0][1]['contender']})" for case, rivals in marks.items()]
    axes.set_yticks(range(len(marks)), labels, fontsize=8)
    axes.set(xscale="log", ylim=(len(marks) - 0.3, -0.7))
    axes.set_xlabel("its time over fgraph's; the dashed lines are the aims")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    axes.grid(axis="y", linewidth=0.3)
    legend = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=4, fontsize=8)
    figure.savefig(path, dpi=110)
