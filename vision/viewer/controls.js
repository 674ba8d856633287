// How the reader changes what is shown, with a pointer or with keys.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_STEP = 10; // screen pixels
const ZOOM_STEP = 1.5;

function point(selected, hovered) {
  if (selected === state.selected && hovered === state.hovered) return;
  Object.assign(state, { selected, hovered });
  draw();
}

function hover(node) {
  if (node === state.clicked) return; // a tremor must not hide what the click selected
  state.clicked = null;
  point(state.selected, node);
}

function select(node, mayClimb) {
  const { scene, selected } = state;
  state.clicked = node;
  point(mayClimb && node >= 0 && selected >= 0 && scene.holds(selected, node) ? scene.parents[selected] : node, -1);
}

function patchUnderPointer() {
  const { scene, pixel } = state;
  return pixel && scene.patches && state.tool === "inspect" ? scene.patches.at(pixel, scene.size) : -1;
}

function pointAt(pixel) {
  state.pixel = isInside(pixel) ? pixel : null;
  hover(patchUnderPointer());
  showPixel();
}

function useTool(tool) {
  painter.lift();
  Object.assign(state, { tool, selected: -1, hovered: -1 });
  changed();
}

function changed() {
  draw();
  remember();
}

// Of the dendrogram if the Tab key has reached it, and else of the pictures, about their pointer.
function zoom(factor) {
  if (!state.scene) return;
  if (state.isTabbed && document.activeElement === dendrogram.canvas) dendrogram.zoom(factor);
  else panes[0].zoom(factor, state.pixel ? panes[0].pointOf(state.pixel) : undefined);
  changed();
}

for (const pane of panes) {
  listenToGestures(pane, {
    hover: (at) => pointAt(at && pane.pixelAt(at)),
    click(at) {
      pointAt(pane.pixelAt(at));
      select(patchUnderPointer(), true);
    },
    moved: changed,
    press: (at) => state.tool !== "inspect" && painter.lower(pane.pixelAt(at), pane.scale) && {
      move: (points) => painter.extend(points.map((own) => pane.pixelAt(own))),
      end: () => painter.lift(),
      cancel: () => painter.repaint(),
    },
  });
}

listenToGestures(dendrogram, {
  hover: (at) => hover(at ? dendrogram.nodeAt(at) : -1),
  click: (at) => select(dendrogram.nodeAt(at), false),
  moved: draw,
});

const actions = {
  previous: () => gallery.step(-1),
  next: () => gallery.step(1),
  ...Object.fromEntries(TOOLS.map((tool) => [tool, () => useTool(tool)])),
  undo: () => painter.undo(),
  redo: () => painter.redo(),
  clear: () => painter.clear(),
  save: () => painter.save(),
  add: () => painter.addClass(),
  rename: () => painter.renameClass(),
  remove: () => painter.removeClass(),
  "zoom-in": () => zoom(ZOOM_STEP),
  "zoom-out": () => zoom(1 / ZOOM_STEP),
  fit: () => zoom(1e-9),
  overall: showMatrix,
  ask: () => byId("help").showModal(),
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclick = ({ target, offsetX, offsetY }) => {
    const isWithin = offsetX >= 0 && offsetY >= 0 && offsetX < dialog.clientWidth && offsetY < dialog.clientHeight;
    if (target.matches(".close") || (target === dialog && !isWithin)) dialog.close();
  };
}

document.oninput = ({ target }) => {
  if (target.id === "class-name") return painter.markClasses();
  if (target.id === "only-this") showMatrix();
  if (target.id === "wrong" && state.mistake) return chooseMistake(null);
  if (target.id === "order") {
    gallery.sort();
    if (target.value !== "files") gallery.open(0);
    gallery.mark();
    gallery.reveal();
  }
  if (!target.closest("#mixing")) return changed();
  if (target.type === "range") byId("mixes").checked = true;
  gallery.showScores();
  relabel();
  remember();
};

// The keys of the picture and of the dendrogram. Each returns whether it has used the key.
function pictureKey({ key, shiftKey }) {
  const [pane] = panes, { size } = state.scene;
  const pixel = state.pixel ?? [viewport.x, viewport.y].map((share, axis) => Math.floor(share * size[axis]));
  if (ARROWS[key]) {
    const step = shiftKey ? 1 : Math.ceil(KEY_STEP / pane.scale);
    const next = pixel.map((place, axis) => clamp(place + step * ARROWS[key][axis], 0, size[axis] - 1));
    pane.pan(pane.pointOf(next).map((place, axis) => clamp(place, 2 * KEY_STEP, pane.box[axis] - 2 * KEY_STEP) - place));
    painter.extend([next]);
    pointAt(next);
    changed();
  } else if (key === "Enter" || key === " ") {
    pointAt(pixel);
    if (state.tool === "inspect") select(patchUnderPointer(), true);
    else if (painter.stroke) painter.lift();
    else painter.lower(pixel, pane.scale);
  } else return false;
  return true;
}

function dendrogramKey({ key }) {
  if (!ARROWS[key]) return false;
  const { scene, selected } = state, [across, down] = ARROWS[key];
  let node = selected < 0 ? scene.root : selected;
  if (selected >= 0 && down > 0 && node >= scene.n) node = scene.childrenOf(node)[0];
  else if (node !== scene.root && down <= 0) node = down ? scene.parents[node] : scene.childrenOf(scene.parents[node])[Number(across > 0)];
  dendrogram.reveal(node);
  select(node, false);
  return true;
}

function resize(factor) {
  byId("size").value = Math[factor > 1 ? "ceil" : "floor"](valueOf("size") * factor);
  changed();
}

const SHORTCUTS = {
  p: actions.previous, n: actions.next, i: actions.inspect, b: actions.brush, e: actions.eraser,
  "+": actions["zoom-in"], "=": actions["zoom-in"], "-": actions["zoom-out"], 0: actions.fit,
  m: showMatrix, "?": actions.ask, w: () => hasScores && byId("wrong").click(),
  c: () => byId("class-name").focus(), "[": () => resize(0.8), "]": () => resize(1.25),
  ...Object.fromEntries(Array.from({ length: 9 }, (_, k) => [k + 1, () => painter.pick(k)])),
};

// A control keeps the arrows only if Tab led to it. After a click on it, they still change the image.
function actionOf(event) {
  const { key, target } = event, letter = key.toLowerCase();
  if (key === "Escape") {
    return () => {
      if (target.type === "text") target.blur();
      state.isTabbed = false;
      useTool(state.tool);
    };
  }
  if ((event.ctrlKey || event.metaKey) && !event.altKey) {
    const edits = { z: event.shiftKey ? actions.redo : actions.undo, y: actions.redo };
    return letter === "s" ? actions.save : !(target.type === "text" && target.value) && edits[letter];
  }
  if (target.type === "text" && (target.value || !ARROWS[key])) return key === "Enter" && actions.add;
  if (ARROWS[key]) {
    const isKept = event.altKey || (state.isTabbed && target.matches("[type=range], [type=radio], select"));
    return !isKept && { ArrowLeft: actions.previous, ArrowRight: actions.next }[key];
  }
  if (target.closest("nav") && (key === "Home" || key === "End")) return () => gallery.open(key === "Home" ? 0 : images.length);
  return !(event.altKey && /[a-z\d]/.test(letter)) && SHORTCUTS[letter];
}

document.onkeydown = (event) => {
  if (event.key === "Tab") state.isTabbed = true;
  if (!state.scene || document.querySelector("dialog[open]")) return;
  const own = state.isTabbed && !event.altKey && { labelling: pictureKey, dendrogram: dendrogramKey }[event.target.id];
  const action = own && own(event) ? () => {} : actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
};
document.addEventListener("pointerdown", () => (state.isTabbed = false), true);
panes[0].canvas.onfocus = draw;
panes[0].canvas.onblur = () => {
  if (state.isTabbed) painter.lift();
  draw();
};

const available = { model: page.hasModel, masks: page.hasMasks, labels: page.hasModel || page.hasMasks, scores: hasScores, guesses: page.hasModel && !page.hasMasks };
for (const part of document.querySelectorAll("[data-needs]")) part.hidden = !available[part.dataset.needs];
const resizing = new ResizeObserver(draw);
for (const { canvas } of [...panes, dendrogram]) resizing.observe(canvas.parentElement);
onhashchange = readAddress;
readAddress();
if (!palette.classes.length) byId("class-name").focus();
