// One image with its labels, patches and pyramid. Nodes 0 to n - 1 are the patches; merge m makes node n + m.

async function unpack([type, text]) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new window[type](await new Response(stream).arrayBuffer());
}

const argmax = (values) => values.reduce((best, value, i) => (value > values[best] ? i : best), 0);
const mix = (a, first, b, second) => first.map((value, k) => a * value + b * second[k]);

// A number for each pixel. In a map of classes it is the class plus one, and 0 for unlabelled.
class Grid {
  constructor(values, [width, height]) {
    Object.assign(this, { values, width, height });
  }

  // The value under the pixel [x, y] of an image of any size.
  at([x, y], [width, height]) {
    const row = Math.floor(((y + 0.5) * this.height) / height);
    return this.values[row * this.width + Math.floor(((x + 0.5) * this.width) / width)];
  }

  like(values) {
    return new Grid(values, [this.width, this.height]);
  }

  // The values that occur.
  get present() {
    if (!this.found) {
      const { values } = this;
      this.found = new Set([values[0]]);
      for (let i = 1; i < values.length; i++) if (values[i] !== values[i - 1]) this.found.add(values[i]);
    }
    return this.found;
  }
}

class Scene {
  static async of(index) {
    const details = dataOf(`image-${index}`);
    const photograph = Object.assign(new Image(), { src: details.photograph });
    const arrays = Object.entries(details.arrays).map(async ([k, v]) => [k, await unpack(v)]);
    await new Promise((loaded) => (photograph.onload = loaded));
    return new Scene({ ...images[index], ...details, ...Object.fromEntries(await Promise.all(arrays)), photograph });
  }

  constructor(fields) {
    Object.assign(this, fields);
    this.labels &&= new Grid(this.labels, this.mapSize);
    this.truth &&= new Grid(this.truth, this.mapSize);
    this.patches &&= new Grid(this.patches, this.patchSize);
    this.isSampled = String(this.mapSize) !== String(this.size);
    if (this.patches) this.buildPyramid();
  }

  buildPyramid() {
    this.n = this.costs.length + 1;
    this.root = 2 * this.n - 2;
    this.areas = new Float64Array(this.root + 1);
    for (const patch of this.patches.values) this.areas[patch]++;
    this.parents = new Int32Array(this.root + 1).fill(-1);
    this.sizes = new Int32Array(this.root + 1).fill(1);
    for (let node = this.n; node <= this.root; node++) {
      const [a, b] = this.childrenOf(node);
      this.parents[a] = this.parents[b] = node;
      this.areas[node] = this.areas[a] + this.areas[b];
      this.sizes[node] = this.sizes[a] + this.sizes[b];
    }
    // In the dendrogram's order, a node's patches are the `sizes[node]` from `starts[node]` on.
    this.starts = new Int32Array(this.root + 1);
    for (let node = this.root; node >= this.n; node--) {
      const [a, b] = this.childrenOf(node);
      this.starts[a] = this.starts[node];
      this.starts[b] = this.starts[node] + this.sizes[a];
    }
    const k = this.roots.length / this.n;
    this.own = this.withMeans(
      Array.from({ length: this.n }, (_, patch) => {
        const squares = Float64Array.from(this.roots.subarray(patch * k, (patch + 1) * k), (r) => r * r);
        const total = sum(squares);
        return squares.map((square) => square / total);
      }),
    );
  }

  childrenOf(node) {
    return this.children.subarray(2 * (node - this.n), 2 * (node - this.n) + 2);
  }

  holds(node, other) {
    const offset = this.starts[other] - this.starts[node];
    return offset >= 0 && offset + this.sizes[other] <= this.sizes[node];
  }

  // From the patches' distributions, every node's: their mean, weighted by area.
  withMeans(distributions) {
    const all = [...distributions];
    for (let node = this.n; node <= this.root; node++) {
      const [a, b] = this.childrenOf(node);
      const share = this.areas[a] / this.areas[node];
      all.push(mix(share, all[a], 1 - share, all[b]));
    }
    return all;
  }

  // As `vision.models.pyramid.mixing.split_and_merge`. Each node is handed a mixture of its ancestors'
  // distributions, and the share that is left for its own.
  splitAndMerge(split, merge, nObjects) {
    const handed = [];
    handed[this.root] = [this.own[0].map(() => 0), 1];
    for (let node = this.root; node >= this.n; node--) {
      const [given, left] = handed[node];
      const [a, b] = this.childrenOf(node);
      handed[a] = handed[b] =
        this.root - node + 1 < nObjects
          ? [mix(merge, given, merge * left, this.own[node]), 1 - merge]
          : [mix(1, given, (1 - split) * left, this.own[node]), split * left];
    }
    return handed.slice(0, this.n).map(([given, left], patch) => mix(1, given, left, this.own[patch]));
  }

  // The map in which each patch has its one of `classes`. Pixels without data stay unlabelled.
  labelsFrom(classes) {
    const { values: own, width, height } = this.labels, { patches } = this;
    const columns = Int32Array.from({ length: width }, (_, x) => ((x + 0.5) * patches.width) / width);
    const byPatch = Uint16Array.from(patches.values, (patch) => classes[patch] + 1);
    const values = new Uint16Array(own.length);
    for (let y = 0, i = 0; y < height; y++) {
      const start = Math.floor(((y + 0.5) * patches.height) / height) * patches.width;
      for (let x = 0; x < width; x++, i++) if (own[i]) values[i] = byPatch[start + columns[x]];
    }
    return this.labels.like(values);
  }
}
