// One image's patches and pyramid. Nodes 0 to n - 1 are the patches; merge m makes node n + m.
// The maps `labels` and `truth` hold each class plus one, and 0 for unlabelled.

async function unpack([type, text]) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new window[type](await new Response(stream).arrayBuffer());
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const argmax = (values) => values.reduce((best, value, i) => (value > values[best] ? i : best), 0);
const mix = (a, first, b, second) => first.map((value, k) => a * value + b * second[k]);

class Scene {
  static async of(record) {
    const photograph = Object.assign(new Image(), { src: record.photograph });
    const arrays = Object.entries(record.arrays).map(async ([k, v]) => [k, await unpack(v)]);
    await new Promise((loaded) => (photograph.onload = loaded));
    return new Scene({ ...record, ...Object.fromEntries(await Promise.all(arrays)), photograph });
  }

  constructor(fields) {
    Object.assign(this, fields);
    this.n = this.costs.length + 1;
    this.root = 2 * this.n - 2;
    this.areas = new Float64Array(this.root + 1);
    for (const patch of this.patches) this.areas[patch]++;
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

  // As `vision.models.mixing.split_and_merge`. Each node is handed a mixture of its ancestors'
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

  // The share of the labelled pixels on which a map agrees with the truth.
  score(labels) {
    let [right, labelled] = [0, 0];
    this.truth.forEach((truth, i) => {
      labelled += truth > 0;
      right += truth === labels[i];
    });
    return right / Math.max(labelled, 1);
  }
}
