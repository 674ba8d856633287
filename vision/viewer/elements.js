// The page's data, its state, and helpers for its elements. Names only ever enter it as text.

const byId = (id) => document.getElementById(id);
const dataOf = (id) => JSON.parse(byId(id).textContent);
const page = dataOf("data");
const { names, colours, images } = page;

const state = {
  index: -1, // of the image that was chosen last; `scene` follows once it is unpacked
  scene: null,
  tool: page.hasModel || page.hasMasks ? "inspect" : "brush",
  selected: -1, // a node of the pyramid, as is `hovered`
  hovered: -1,
  pixel: null, // [x, y] under the pointer
  mistake: null, // [true class, predicted class]
  isTabbed: false, // whether the Tab key brought the focus to where it is
};

const css = (colour) => `rgb(${colour})`;
const percent = (share, digits = 1) => (Number.isNaN(share) ? "–" : `${(100 * share).toFixed(digits)}%`);
const counted = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const isOn = (id) => byId(id).checked;
const valueOf = (id) => byId(id).valueAsNumber;

function say(texts) {
  for (const [id, text] of Object.entries(texts)) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A class's colour and name.
function chip(name, colour) {
  const properties = { className: "class", title: name, style: `--colour: ${css(colour)}` };
  return element("div", properties, element("i", {}), element("span", {}, name));
}

const chipOf = (k) => chip(names[k], colours[k]);
