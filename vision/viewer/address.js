// The address holds the image and whichever settings differ from their defaults.

const settings = [...document.querySelectorAll(".setting")];
const settingOf = (input) => (input.type === "checkbox" ? String(Number(input.checked)) : input.value);
const defaults = new Map(settings.map((input) => [input, settingOf(input)]));
const TOOLS = ["inspect", "brush", "eraser"];
const FIRST_TOOL = state.tool;

function writeAddress() {
  const fields = new URLSearchParams({ image: images[state.index].name });
  for (const input of settings) if (settingOf(input) !== defaults.get(input)) fields.set(input.id, settingOf(input));
  if (viewport.zoom > 1) fields.set("view", [viewport.zoom, viewport.x, viewport.y].map((value) => value.toFixed(5)).join(" "));
  if (state.tool !== FIRST_TOOL) fields.set("tool", state.tool);
  if (palette.indexOf(painter.name) > 0) fields.set("class", painter.name);
  state.mistake?.forEach((k, i) => fields.set(["true", "as"][i], names[k]));
  try {
    if (location.hash !== `#${fields}`) history.replaceState(null, "", `#${fields}`);
  } catch {
    // A notebook's frame has no address of its own.
  }
}

// Browsers limit how often the address may change, so after a burst of changes only the last is written.
const remember = (() => {
  let [nRecent, timer] = [0, 0];
  return () => {
    clearTimeout(timer);
    if (nRecent++ < 20) writeAddress();
    timer = setTimeout(() => {
      nRecent = 0;
      writeAddress();
    }, 200);
  };
})();

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  for (const input of settings) {
    const text = (!input.closest("[hidden][data-needs]") && fields.get(input.id)) || defaults.get(input);
    if (input.type === "checkbox") input.checked = text === "1";
    else input.value = text;
    if (input.selectedIndex < 0) input.value = defaults.get(input);
  }
  const mistake = ["true", "as"].map((key) => names.indexOf(fields.get(key)));
  state.mistake = !mistake.includes(-1) && overall.count(...mistake) ? mistake : null;
  state.tool = TOOLS.find((tool) => tool === fields.get("tool")) ?? FIRST_TOOL;
  painter.name = fields.get("class");
  painter.listClasses();
  gallery.sort();
  const index = images.findIndex(({ name }) => name === fields.get("image"));
  const [zoom, x, y] = (fields.get("view") ?? "").split(" ").map(Number);
  Object.assign(viewport, index >= 0 && Number.isFinite(zoom + x + y) ? { zoom, x, y } : WHOLE);
  state.index = -1;
  choose(index < 0 ? gallery.order[0] : index);
  gallery.reveal();
}
