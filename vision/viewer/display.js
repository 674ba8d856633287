// What the page shows of the chosen image. Every score and mark is of `state.labels`, the labelling that is drawn.

const panes = [new Pane(byId("labelling")), new Pane(byId("beside"))];
const dendrogram = new Dendrogram(byId("dendrogram"));
const CLASS_COLOURS = paletteOf(colours);
const WRONG_COLOURS = paletteOf([[255, 45, 85], [8, 10, 16, 70]]);
const VEIL_COLOURS = paletteOf([[10, 12, 18]]);
const MOST_BARS = 5;
const HINTS = {
  inspect: `Scroll to zoom and drag to pan.${page.hasModel ? " Click a patch to select it, and again for each larger region." : ""}`,
  brush: "Drag to paint. Scroll to zoom; to pan, hold Shift or the right button.",
  eraser: "Drag to erase strokes. Scroll to zoom; to pan, hold Shift or the right button.",
  keys: "The arrows move the pointer. Enter selects, or lowers and lifts the brush. Esc lets go.",
};

async function choose(index) {
  if (index === state.index) return;
  if (state.index >= 0 && String(images[index].size) !== String(images[state.index].size)) Object.assign(viewport, WHOLE);
  state.index = index;
  gallery.mark();
  remember();
  await new Promise((resume) => setTimeout(resume)); // a held key skips images without unpacking them
  if (state.index !== index) return;
  const [scene, earlier] = await Promise.all([Scene.of(index), sheets[index].earlier()]);
  if (state.index !== index) return;
  Object.assign(state, { scene, selected: -1, hovered: -1, clicked: null, paths: new Map(), veils: new Map() });
  if (!isInside(state.pixel)) state.pixel = null;
  painter.show(sheets[index], earlier);
  document.title = `${scene.name} · LabelView`;
  byId("name").title = scene.name;
  byId("pictures").style.setProperty("--aspect", clamp(scene.size[1] / scene.size[0], 0.6, 2));
  say({
    name: scene.name,
    facts: [scene.size.join(" × "), ...(scene.patches ? [counted(scene.n, "patch", "patches")] : [])].join(", "),
    "beside-title": scene.truth ? "Ground truth" : "Image",
    "pyramid-note": `merge cost upwards${scene.hasOwnPyramid ? "" : " · not used by this model"}`,
  });
  if (scene.patches) dendrogram.show(scene);
  relabel();
}

const isInside = (pixel) => Boolean(pixel?.every((place, axis) => place >= 0 && place < state.scene.size[axis]));

function relabel() {
  const { scene } = state;
  if (!scene) return;
  const isMixed = isOn("mixes");
  Object.assign(state, { labels: scene.labels, scores: new Scores(scene.confusion ?? []), wrong: null });
  if (scene.patches) {
    state.distributions = isMixed ? scene.withMeans(scene.splitAndMerge(...["split", "merge", "objects"].map(valueOf))) : scene.own;
    const best = state.distributions.map(argmax);
    state.nodeColours = best.map((k) => colours[k]);
    if (isMixed) state.labels = scene.labelsFrom(best);
  }
  if (isMixed && scene.truth) state.scores = Scores.between(scene.truth, state.labels);
  const about = isMixed && scene.isSampled ? "about " : "", score = `${about}${percent(state.scores.accuracy)} right`;
  say({
    accuracy: [isMixed && "split and merge", state.scores.total && score].filter(Boolean).join(": "),
    effect: isMixed ? `${percent(1 - Scores.between(scene.labels, state.labels).accuracy)} changed from the model's labels` : "Relabels this image along the pyramid.",
  });
  showScores();
  painter.markClasses();
  draw();
}

function cachedIn(cache, key, make) {
  if (cache.size > 20) cache.clear();
  if (!cache.has(key)) cache.set(key, make());
  return cache.get(key);
}

// A grid that covers everything outside a node, and the node's outline.
function veil(node) {
  return cachedIn(state.veils, node, () => {
    const { scene } = state, isOutside = Uint8Array.from({ length: scene.n }, (_, patch) => !scene.holds(node, patch));
    const grid = scene.patches.like(scene.patches.values.map((patch) => isOutside[patch]));
    return { grid, lines: outline(grid) };
  });
}

function drawPictures() {
  const { scene, selected, hovered } = state;
  if (!scene) return;
  const marks = [[hovered, "#fff"], [selected, ACCENT]]
    .filter(([node]) => node >= 0)
    .flatMap(([node, colour]) => [[veil(node).lines, "#000a", 4.5], [veil(node).lines, colour, 2.2]]);
  const pathOf = (id) => cachedIn(state.paths, id, () => (id === "borders" ? outline(scene.patches) : linksPath(scene[id], scene)));
  const structure = [
    ["borders", "#fff7", 0.8],
    ["weak", "#5ee6ffb0", 0.8],
    ["edges", "#0008", 2.8],
    ["edges", "#fff", 1.3],
  ].filter(([id]) => isOn(id)).map(([id, ...pen]) => [pathOf(id), ...pen]);
  const paints = paletteOf(palette.classes.map(({ colour }) => colour));
  [state.labels ?? (!isOn("both") && scene.truth), scene.truth].forEach((grid, side) => {
    const tints = [];
    if (side === 0 && isOn("wrong")) {
      state.wrong ??= wrongPixels(scene.truth, grid, state.mistake);
      tints.push({ name: "wrong", grid: state.wrong, palette: WRONG_COLOURS, opacity: Math.sqrt(valueOf("blend")), isOnGrey: true });
    } else if (grid) {
      tints.push({ name: "classes", grid, palette: CLASS_COLOURS, edge: [255, 255, 255], opacity: valueOf("blend") });
    }
    const [node, opacity] = hovered >= scene.n ? [hovered, 0.55] : [side === 0 ? selected : -1, 0.2];
    if (node >= 0) tints.push({ name: "veil", grid: veil(node).grid, palette: VEIL_COLOURS, opacity });
    if (painter.grid && isOn("strokes")) tints.push({ name: "strokes", grid: painter.grid, palette: paints, edge: [0, 0, 0, 200], version: painter.version });
    panes[side].draw(scene, tints, [...(side === 0 ? structure : []), ...marks]);
  });
  showPixel();
}

function draw() {
  for (const output of document.querySelectorAll("output")) {
    const input = output.previousElementSibling;
    output.value = input.valueAsNumber.toFixed(input.step ? 2 : 0);
  }
  for (const tool of TOOLS) byId(tool).ariaPressed = tool === state.tool;
  byId("second").hidden = !(isOn("both") && (page.hasModel || page.hasMasks));
  const red = state.mistake ? `Red is ${state.mistake.map((k) => names[k]).join(" labelled as ")}. ` : "";
  say({ hint: red + HINTS[state.isTabbed && document.activeElement === panes[0].canvas ? "keys" : state.tool] });
  const { scene, selected, hovered } = state;
  if (!scene) return;
  say({ "tree-note": scene.hasOwnTree || !(isOn("edges") || isOn("weak")) ? "" : "the pyramid's tree; this model has none" });
  drawPictures();
  if (!scene.patches) return;
  dendrogram.draw(state.nodeColours, selected, hovered, isOn("mixes") && valueOf("objects"));
  inspect([hovered, selected, scene.root].find((node) => node >= 0));
}

function showPixel() {
  const { scene, pixel } = state;
  for (const pane of panes) pane.showPointer(pixel, state.tool === "inspect" ? 9 : Math.max(valueOf("size"), pane.scale));
  say({ pixel: pixel ? `x ${pixel[0]}, y ${pixel[1]}` : "" });
  const [predicted, truth] = [state.labels, scene.truth].map((grid) => (pixel && grid ? grid.at(pixel, scene.size) : null));
  if (String([predicted, truth]) === state.readout) return;
  state.readout = String([predicted, truth]);
  const shown = (value, nothing) => (value ? chipOf(value - 1) : element("p", {}, value === 0 ? nothing : "–"));
  const verdict = predicted === truth ? "right" : "wrong";
  byId("predicted").replaceChildren(shown(predicted, "no data"), predicted && truth ? element("b", { className: verdict }, verdict) : "");
  byId("true").replaceChildren(shown(truth, "unlabelled"));
}

function inspect(node) {
  const { scene } = state, distribution = state.distributions[node];
  const isPatch = node < scene.n, share = scene.areas[node] / scene.areas[scene.root];
  const area = share < 0.0005 ? "under 0.1%" : percent(share);
  const cost = isPatch ? "" : Number(scene.costs[node - scene.n].toPrecision(3));
  say({
    node: isPatch ? `Patch ${node}` : node === scene.root ? "Whole image" : `Super-patch ${node}`,
    "node-facts": isPatch ? `${area} of the image` : `${counted(scene.sizes[node], "patch", "patches")}, ${node === scene.root ? "" : `${area}, `}merge cost ${cost}`,
  });
  const likeliest = [...names.keys()].filter((k) => distribution[k] > 0.005).sort((a, b) => distribution[b] - distribution[a]);
  byId("bars").replaceChildren(
    ...likeliest.slice(0, MOST_BARS).map((k) =>
      element("li", { title: names[k], style: `--colour: ${css(colours[k])}; --share: ${percent(distribution[k])}` },
        element("span", {}, names[k]), element("i", {}), element("b", {}, percent(distribution[k], 0))),
    ),
  );
}
