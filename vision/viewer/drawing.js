// Photographs, label maps and the lines over them.

const ACCENT = "#ffd25e";
const css = (colour) => `rgb(${colour})`;

// Clears the canvas, matches it to the screen's pixels, and returns a context in CSS pixels.
function freshContext(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineJoin = context.lineCap = "round";
  return context;
}

function stroke(context, path, colour, width) {
  context.strokeStyle = colour;
  context.lineWidth = width;
  context.stroke(path);
}

// Lines between unequal pixels. They join the midpoints of the pixels' sides, to avoid steps.
function outline(map, { width, height }) {
  const path = new Path2D();
  for (let y = 0; y <= height; y++) {
    const [above, below] = [Math.max(y - 1, 0) * width, Math.min(y, height - 1) * width];
    for (let x = 0; x <= width; x++) {
      const left = Math.max(x - 1, 0), right = Math.min(x, width - 1);
      const a = map[above + left], b = map[above + right], c = map[below + left], d = map[below + right];
      if (a === b && b === c && c === d) continue;
      const ends = [];
      if (a !== b) ends.push([x, y - 0.5]);
      if (c !== d) ends.push([x, y + 0.5]);
      if (a !== c) ends.push([x - 0.5, y]);
      if (b !== d) ends.push([x + 0.5, y]);
      const meeting = ends.length === 2 ? ends.pop() : [x, y];
      for (const end of ends) {
        path.moveTo(...end);
        path.lineTo(...meeting);
      }
    }
  }
  return path;
}

function linksPath(pairs, { centres }) {
  const path = new Path2D();
  pairs.forEach((patch, i) =>
    path[i % 2 ? "lineTo" : "moveTo"](centres[2 * patch + 1] + 0.5, centres[2 * patch] + 0.5),
  );
  return path;
}

// A map's colours and outlines. 0 stays clear, and v takes `colours[v - 1]`.
function layerOf(map, colours, { width, height }) {
  const palette = new Uint32Array(Uint8Array.from([[0, 0, 0, 0], ...colours.map((c) => [...c, 255])].flat()).buffer);
  const pixels = new ImageData(width, height);
  const words = new Uint32Array(pixels.data.buffer);
  map.forEach((value, i) => (words[i] = palette[value]));
  const tint = Object.assign(document.createElement("canvas"), { width, height });
  tint.getContext("2d").putImageData(pixels, 0, 0);
  return { tint, lines: outline(map, { width, height }) };
}

// A layer that covers everything outside a node.
function veilOf(scene, node) {
  const isOutside = Uint8Array.from({ length: scene.n }, (_, patch) => !scene.holds(node, patch));
  return layerOf(scene.patches.map((patch) => isOutside[patch]), [[10, 12, 18]], scene);
}

class Pane {
  constructor(canvas) {
    this.canvas = canvas;
  }

  // `tints` are [layer, opacity]; `lines` are [path, colour, width on the screen].
  draw(scene, tints, lines) {
    const { width, height } = scene, { clientWidth, clientHeight } = this.canvas;
    const context = freshContext(this.canvas);
    this.scale = Math.min(clientWidth / width, clientHeight / height);
    this.corner = [(clientWidth - this.scale * width) / 2, (clientHeight - this.scale * height) / 2];
    context.transform(this.scale, 0, 0, this.scale, ...this.corner);
    context.roundRect(0, 0, width, height, 5 / this.scale);
    context.clip();
    context.drawImage(scene.photograph, 0, 0, width, height);
    for (const [layer, opacity] of tints) {
      context.globalAlpha = opacity;
      context.drawImage(layer.tint, 0, 0);
    }
    context.globalAlpha = 1;
    for (const [path, colour, thickness] of lines) stroke(context, path, colour, thickness / this.scale);
  }

  nodeAt(scene, { offsetX, offsetY }) {
    const [x, y] = [offsetX, offsetY].map((at, axis) => Math.floor((at - this.corner[axis]) / this.scale));
    return x >= 0 && x < scene.width && y >= 0 && y < scene.height ? scene.patches[y * scene.width + x] : -1;
  }
}
