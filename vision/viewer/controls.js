// What the page shows, and how the reader changes it. Names only ever enter it as text.

const byId = (id) => document.getElementById(id);
const { names, colours, images } = JSON.parse(byId("data").textContent);
const panes = [new Pane(byId("labelling")), new Pane(byId("beside"))];
const dendrogram = new Dendrogram(byId("dendrogram"));
const state = { index: -1, scene: null, selected: -1, hovered: -1, clicked: null };
const MOST_BARS = 8;

const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
const counted = (n) => `${n.toLocaleString("en")} ${n === 1 ? "patch" : "patches"}`;
const isOn = (id) => byId(id).checked;
const valueOf = (id) => byId(id).valueAsNumber;

function say(texts) {
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function choose(index) {
  state.index = index;
  const scene = await Scene.of(images[index]);
  if (state.index !== index) return;
  Object.assign(state, {
    scene,
    selected: -1,
    hovered: -1,
    clicked: null,
    veils: new Map(),
    truth: scene.truth && layerOf(scene.truth, colours, scene),
    borders: outline(scene.patches, scene),
    edges: linksPath(scene.edges, scene),
    weak: linksPath(scene.weak, scene),
  });
  const buttons = [...byId("images").children];
  buttons.forEach((button, i) => (button.ariaCurrent = i === index));
  byId("images").scrollLeft = buttons[index].offsetLeft - innerWidth / 2;
  say({
    name: scene.name,
    facts: `${scene.size.join(" × ")}, ${counted(scene.n)}`,
    "beside-title": scene.truth ? "Ground truth" : "Image",
    accuracy: scene.accuracy === null ? "" : `pixel accuracy ${percent(scene.accuracy)}`,
    "pyramid-note": `${scene.hasOwnPyramid ? "" : "not used by this model · "}merge cost upwards · scroll to zoom`,
  });
  dendrogram.show(scene);
  relabel();
}

function relabel() {
  const { scene } = state;
  if (!scene) return;
  const mixed = isOn("mixes") && scene.splitAndMerge(...["split", "merge", "objects"].map(valueOf));
  state.distributions = mixed ? scene.withMeans(mixed) : scene.own;
  const best = state.distributions.map(argmax);
  const labels = mixed ? Uint16Array.from(scene.patches, (patch) => best[patch] + 1) : scene.labels;
  state.nodeColours = best.map((k) => colours[k]);
  state.labels = layerOf(labels, colours, scene);
  const changed = sum(labels.map((label, i) => label !== scene.labels[i])) / labels.length;
  const effect = `${percent(changed)} changed${scene.accuracy === null ? "" : `, ${percent(scene.score(labels))} right`}`;
  say({ effect: mixed ? effect : "" });
  const present = new Set(labels);
  scene.truth?.forEach((value) => present.add(value));
  const entries = names.map((name, k) => element("li", { title: name, style: `--colour: ${css(colours[k])}` },
    element("i", {}), element("span", {}, name)));
  byId("classes").replaceChildren(...entries.filter((_, k) => present.has(k + 1)));
  draw();
}

function veil(node) {
  if (state.veils.size > 20) state.veils.clear();
  if (!state.veils.has(node)) state.veils.set(node, veilOf(state.scene, node));
  return state.veils.get(node);
}

function draw() {
  for (const output of document.querySelectorAll("output")) {
    const input = output.previousElementSibling;
    output.value = input.valueAsNumber.toFixed(input.step ? 2 : 0);
  }
  const { scene, selected, hovered } = state;
  if (!scene) return;
  const blend = valueOf("blend");
  const marks = [[hovered, "#fff"], [selected, ACCENT]]
    .filter(([node]) => node >= 0)
    .flatMap(([node, colour]) => [[veil(node).lines, "#000a", 4.5], [veil(node).lines, colour, 2.2]]);
  const structure = [
    ["borders", "#fff7", 0.8],
    ["weak", "#5ee6ffb0", 0.8],
    ["edges", "#0008", 2.8],
    ["edges", "#fff", 1.3],
  ].filter(([id]) => isOn(id)).map(([id, ...pen]) => [state[id], ...pen]);
  [state.labels, state.truth].forEach((layer, side) => {
    const tints = layer ? [[layer, blend]] : [];
    const lines = layer ? [[layer.lines, `rgb(255 255 255 / ${Math.min(2 * blend, 0.9)})`, 1.2]] : [];
    if (hovered >= scene.n) tints.push([veil(hovered), 0.55]);
    else if (selected >= 0 && side === 0) tints.push([veil(selected), 0.2]);
    panes[side].draw(scene, tints, [...lines, ...(side === 0 ? structure : []), ...marks]);
  });
  dendrogram.draw(state.nodeColours, selected, hovered, isOn("mixes") && valueOf("objects"));
  say({ "tree-note": scene.hasOwnTree || !(isOn("edges") || isOn("weak")) ? "" : "the pyramid's tree; this model has none" });
  inspect([hovered, selected, scene.root].find((node) => node >= 0));
}

function inspect(node) {
  const { scene } = state, distribution = state.distributions[node];
  const isPatch = node < scene.n;
  const area = `${percent(scene.areas[node] / scene.patches.length)} of the image`;
  const cost = isPatch ? "" : Number(scene.costs[node - scene.n].toPrecision(3));
  say({
    node: isPatch ? `Patch ${node}` : node === scene.root ? "Whole image" : `Super-patch ${node}`,
    "node-facts": isPatch ? area : `${counted(scene.sizes[node])}, ${area}\nmerge cost ${cost}`,
    hint: state.selected < 0 ? "Point at a patch; click to select it." : "Click inside again to climb. Esc clears.",
  });
  const likeliest = [...names.keys()].sort((a, b) => distribution[b] - distribution[a]);
  byId("bars").replaceChildren(
    ...likeliest.slice(0, MOST_BARS).map((k) =>
      element("li", { title: names[k], style: `--colour: ${css(colours[k])}; --share: ${percent(distribution[k])}` },
        element("span", {}, names[k]), element("b", {}, percent(distribution[k], 0)), element("i", {})),
    ),
  );
}

function point(selected, hovered) {
  if (selected === state.selected && hovered === state.hovered) return;
  Object.assign(state, { selected, hovered });
  draw();
}

for (const view of [...panes, dendrogram]) {
  const { canvas } = view;
  canvas.onpointermove = (event) => {
    const node = state.scene ? view.nodeAt(state.scene, event) : -1;
    if (node === state.clicked) return; // a tremor must not hide what the click selected
    state.clicked = null;
    point(state.selected, node);
  };
  canvas.onpointerleave = () => point(state.selected, -1);
  canvas.onclick = (event) => {
    const { scene, selected } = state;
    const node = scene ? view.nodeAt(scene, event) : -1;
    const climbs = view !== dendrogram && node >= 0 && selected >= 0 && scene.holds(selected, node);
    state.clicked = node;
    point(climbs ? scene.parents[selected] : node, -1);
  };
  new ResizeObserver(draw).observe(canvas.parentElement);
}

dendrogram.canvas.addEventListener("wheel", (event) => {
  if (!state.scene) return;
  event.preventDefault();
  dendrogram.scroll(event);
  draw();
}, { passive: false });

byId("layers").oninput = draw;
byId("mixing").oninput = ({ target }) => {
  if (target.type === "range") byId("mixes").checked = true;
  relabel();
};

document.onkeydown = ({ key, target }) => {
  const next = state.index + { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (key === "Escape") point(-1, -1);
  if (images[next] && target.type !== "range") choose(next);
};

byId("images").append(
  ...images.map(({ name, photograph }, index) =>
    element("button", { title: name, onclick: () => choose(index) },
      element("img", { loading: "lazy", src: photograph, alt: name })),
  ),
);
choose(0);
