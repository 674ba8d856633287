// The classes to paint, each image's strokes, and how the browser keeps both through a reload.
// A stroke is { name, radius, points }, in the image's pixels. Without a name it erases; without points, everything.

const store = {
  prefix: `LabelView 1 ${location.pathname} `, // 1 is the version of what is kept
  hasFailed: false,

  read(key) {
    try {
      return JSON.parse(localStorage.getItem(this.prefix + key));
    } catch {
      this.hasFailed = true; // as in a notebook's sandbox
      return null;
    }
  },

  write(key, value) {
    try {
      localStorage.setItem(this.prefix + key, JSON.stringify(value));
    } catch {
      this.hasFailed = true; // or it is full
    }
  },
};

// Each class is { name, colour, value }, where the value is its number or colour in the legend.
const palette = {
  classes: [],

  load() {
    this.classes = [...page.palette.classes];
    names.forEach((name, k) => this.add(name, colours[k]));
    this.nFixed = this.classes.length;
    const used = sheets.flatMap(({ strokes }) => strokes.map(({ name }) => name).filter(Boolean));
    for (const name of new Set([...(store.read(this.key) ?? []), ...used])) this.add(name);
  },

  // A page of other images under the same name starts afresh.
  key: `classes ${images[0].checksum}`,

  keep() {
    store.write(this.key, this.classes.slice(this.nFixed).map(({ name }) => name));
  },

  indexOf(name) {
    return this.classes.findIndex((own) => own.name === name);
  },

  add(name, colour) {
    if (this.indexOf(name) >= 0) return;
    const taken = new Set(this.classes.flatMap((own) => [String(own.colour), String(own.value)]));
    const { spare } = page.palette, values = this.classes.map(({ value }) => value);
    colour ??= [...spare.slice(values.length), ...spare].find((own) => !taken.has(String(own))) ?? spare[0];
    this.classes.push({ name, colour, value: Array.isArray(values[0]) ? colour : Math.max(0, ...values) + 1 });
  },

  // The legend's text, and each class's number in the files. 0 is unlabelled there, so under a legend
  // that has 0 or has colours, `train` counts the classes from 1.
  forFiles() {
    const counting = this.classes.map((_, k) => k + 1);
    let values = this.classes.map(({ value }) => value);
    if (values.some((value) => value < 0 || value > 65535)) values = counting;
    const lines = this.classes.map(({ name }, k) => `  ${JSON.stringify(name)}: ${JSON.stringify(values[k])}`);
    return { legend: `{\n${lines.join(",\n")}\n}\n`, numbers: values.every((value) => value > 0 && !Array.isArray(value)) ? values : counting };
  },
};

// Sets the pixels whose centres lie within `radius` of a line. There is no anti-aliasing, so every value is a class.
function drawLine({ values, width, height }, [x0, y0], [x1, y1], radius, value) {
  const dx = x1 - x0, dy = y1 - y0, square = dx * dx + dy * dy || 1;
  const span = (a, b, length) => [Math.max(Math.ceil(Math.min(a, b) - radius), 0), Math.min(Math.max(a, b) + radius, length - 1)];
  const [left, right] = span(x0, x1, width), [top, bottom] = span(y0, y1, height);
  for (let y = top; y <= bottom; y++) {
    for (let x = left; x <= right; x++) {
      const along = clamp(((x - x0) * dx + (y - y0) * dy) / square, 0, 1);
      if ((x - x0 - along * dx) ** 2 + (y - y0 - along * dy) ** 2 <= radius * radius) values[y * width + x] = value;
    }
  }
}

// One image's strokes, over any that came with the page. `base` is the checksum of those, and
// `keptBase` that of the ones over which the kept strokes were painted. Each of `saves` has the checksum
// of a saved file, the number of strokes in it, and the date of the page that saved it.
class Sheet {
  constructor(image, index) {
    Object.assign(this, { image, index, key: `${image.checksum} ${image.name}`, undone: [] });
    this.load();
  }

  load() {
    const base = this.image.strokesChecksum, holdsBase = ({ checksum }) => checksum === (base ?? 0);
    Object.assign(this, { base, strokes: [], saves: [], isSaved: true, hasFile: false }, store.read(this.key));
    if (page.hasStrokes && base !== this.keptBase) {
      // The page has been made again from a file, which need not be the last one that was saved.
      const k = this.saves.findLastIndex(holdsBase), n = this.saves[k]?.length ?? 0;
      const saves = this.saves.slice(k + 1).map((save) => ({ ...save, length: save.length - n }));
      Object.assign(this, { strokes: this.strokes.slice(n), saves, keptBase: base });
    }
    const last = this.saves.at(-1);
    this.isMissed = page.hasStrokes && Boolean(last) && last.date !== document.lastModified && !holdsBase(last);
    if (this.isMissed) this.isSaved = false;
    // A page that was made without a file must not replace it with a blank one.
    this.hasFile = base !== undefined || (this.hasFile && !this.keptBase);
  }

  keep() {
    const { strokes, saves, isSaved, hasFile, keptBase } = this;
    store.write(this.key, { strokes, saves, isSaved, hasFile, keptBase });
  }

  // What a file of `grid` holds.
  saveOf({ values }) {
    return { checksum: values.some(Boolean) ? crc32(values) >>> 0 : 0, length: this.strokes.length, date: document.lastModified };
  }

  saved(save) {
    const saves = [...this.saves.filter(({ checksum }) => checksum !== save.checksum), save];
    Object.assign(this, { saves, isSaved: save.length === this.strokes.length, hasFile: true, isMissed: false }).keep();
  }

  changed() {
    for (const save of this.saves) save.length = Math.min(save.length, this.strokes.length);
    this.isSaved = !this.hasFile && !this.isPainted;
    this.keep();
  }

  add(stroke) {
    this.strokes.push(stroke);
    this.undone = [];
    this.changed();
  }

  get isPainted() {
    const start = this.strokes.findLastIndex(({ points }) => !points);
    return (start < 0 && this.base !== undefined) || this.strokes.slice(start + 1).some(({ name }) => name);
  }

  async earlier() {
    return this.base === undefined ? null : unpack(dataOf(`image-${this.index}`).strokes);
  }

  // A full-size map of the palette's classes, from what `earlier` gave.
  gridOver(earlier) {
    const { size } = this.image;
    const grid = new Grid(new (palette.classes.length > 255 ? Uint16Array : Uint8Array)(size[0] * size[1]), size);
    if (earlier) grid.values.set(earlier);
    for (const { name, radius, points } of this.strokes) {
      const value = palette.indexOf(name) + 1;
      if (!points) grid.values.fill(0);
      points?.forEach((point, i) => drawLine(grid, points[i - 1] ?? point, point, radius, value));
    }
    return grid;
  }
}

const sheets = images.map((image, index) => new Sheet(image, index));
palette.load();
