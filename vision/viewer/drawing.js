// Photographs, label maps and the lines over them.

const ACCENT = "#ffd25e";

// Clears the canvas, matches it to the screen's pixels, and returns a context in CSS pixels.
function freshContext(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (width !== canvas.width || height !== canvas.height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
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
function outline({ values: map, width, height }) {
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

// Colours as the words of an `ImageData`, after a clear one for 0.
const paletteOf = (list) => new Uint32Array(Uint8Array.from([[0, 0, 0, 0], ...list.map((c) => [...c, 255].slice(0, 4))].flat()).buffer);

// Which part of the image the panes show: `x` and `y` are its centre, as shares of the image's sides.
const WHOLE = { zoom: 1, x: 0.5, y: 0.5 };
const viewport = { ...WHOLE };
const LARGEST_PIXEL = 48; // on the screen

class Pane {
  constructor(canvas) {
    Object.assign(this, { canvas, ring: canvas.nextElementSibling, layers: new Map() });
  }

  // Sets `scale` and `corner` for an image of `size`, and keeps the viewport within that image.
  place(size) {
    const box = (this.box = [this.canvas.clientWidth || 1, this.canvas.clientHeight || 1]);
    const fit = Math.min(box[0] / size[0], box[1] / size[1]);
    this.mostZoom = Math.max(LARGEST_PIXEL / fit, 1);
    viewport.zoom = clamp(viewport.zoom, 1, this.mostZoom);
    [this.size, this.scale] = [size, fit * viewport.zoom];
    this.corner = ["x", "y"].map((name, axis) => {
      const length = this.scale * size[axis], half = Math.min(box[axis] / length / 2, 0.5);
      viewport[name] = clamp(viewport[name], half, 1 - half);
      return box[axis] / 2 - viewport[name] * length;
    });
  }

  pan([right, down]) {
    viewport.x -= right / this.scale / this.size[0];
    viewport.y -= down / this.scale / this.size[1];
    this.place(this.size);
  }

  // About a point on the screen. Returns whether anything changed.
  zoom(factor, at = this.box.map((side) => side / 2)) {
    const before = viewport.zoom;
    viewport.zoom = clamp(before * factor, 1, this.mostZoom);
    const ratio = viewport.zoom / before;
    this.scale *= ratio;
    this.pan(at.map((place, axis) => (place - this.box[axis] / 2) * (1 - ratio)));
    return ratio !== 1;
  }

  // The image's pixel under a point on the screen, which may lie outside the image.
  pixelAt(at) {
    return at.map((place, axis) => Math.floor((place - this.corner[axis]) / this.scale));
  }

  pointOf(pixel) {
    return pixel.map((place, axis) => this.corner[axis] + (place + 0.5) * this.scale);
  }

  // The visible part of a grid, with a pixel for each of the screen's, so the image's size costs nothing.
  // Where the value changes, it has the colour `edge`, if there is one.
  tint({ values, width, height }, palette, edge) {
    const [columns, rows] = [width, height].map((length, axis) =>
      Int32Array.from({ length: axis ? this.canvas.height : this.canvas.width }, (_, i) => {
        const share = ((i + 0.5) / devicePixelRatio - this.corner[axis]) / this.scale / this.size[axis];
        return clamp(Math.floor(share * length), 0, length - 1);
      }),
    );
    const pixels = new ImageData(columns.length, rows.length), words = new Uint32Array(pixels.data.buffer);
    const line = edge && paletteOf([edge])[1], above = new Int32Array(columns.length);
    for (let y = 0, i = 0; y < rows.length; y++) {
      const start = rows[y] * width;
      for (let x = 0, left = 0; x < columns.length; x++, i++) {
        const value = values[start + columns[x]];
        words[i] = line && ((x && value !== left) || (y && value !== above[x])) ? line : palette[value];
        left = above[x] = value;
      }
    }
    const tint = element("canvas", { width: columns.length, height: rows.length });
    tint.getContext("2d").putImageData(pixels, 0, 0);
    return tint;
  }

  // What `make` gave last time, unless the viewport or one of `inputs` has changed since.
  cached(name, inputs, make) {
    const key = [...inputs, this.scale, ...this.corner, this.canvas.width, this.canvas.height];
    if (!this.layers.get(name)?.key.every((value, i) => value === key[i])) this.layers.set(name, { key, made: make() });
    return this.layers.get(name).made;
  }

  // `tints` are { name, grid, palette, edge, opacity, version, isOnGrey }; `lines`, between patches, are [path, colour, width].
  draw(scene, tints, lines) {
    const context = freshContext(this.canvas), { width, height } = this.canvas;
    if (!width || !height) return;
    this.place(scene.size);
    const area = [...this.corner, ...scene.size.map((side) => side * this.scale)];
    const show = (layer) => context.drawImage(layer, 0, 0, width / devicePixelRatio, height / devicePixelRatio);
    context.rect(...area);
    context.clip();
    show(this.cached("photograph", [scene], () => {
      const layer = element("canvas", { width, height }), own = layer.getContext("2d");
      own.imageSmoothingEnabled = area[2] < 5 * scene.photograph.width;
      own.imageSmoothingQuality = area[2] < scene.photograph.width ? "medium" : "low";
      own.drawImage(scene.photograph, ...area.map((length) => length * devicePixelRatio));
      return layer;
    }));
    for (const { name, grid, palette, edge, opacity = 1, version, isOnGrey } of tints) {
      if (isOnGrey) {
        context.globalCompositeOperation = "saturation";
        context.fill();
        context.globalCompositeOperation = "source-over";
      }
      context.globalAlpha = opacity;
      show(this.cached(name, [grid, version], () => this.tint(grid, palette, edge)));
    }
    context.globalAlpha = 1;
    if (!lines.length) return;
    const [across, down] = scene.patchSize.map((side, axis) => area[2 + axis] / side);
    context.transform(across, 0, 0, down, ...this.corner);
    for (const [path, colour, thickness] of lines) stroke(context, path, colour, thickness / across);
  }

  showPointer(pixel, diameter) {
    const [left, top] = pixel && this.corner ? this.pointOf(pixel) : [];
    this.ring.style = left === undefined ? "" : `display: block; left: ${left}px; top: ${top}px; width: ${diameter}px; height: ${diameter}px`;
  }
}
