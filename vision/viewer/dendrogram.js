// The pyramid as a tree. A merge's height is its cost, on a scale that is logarithmic above the `knee`,
// so a merge that costs less than an earlier one hangs below it.

const MARGIN = { left: 48, right: 6, top: 8, bottom: 12 };

class Dendrogram {
  constructor(canvas) {
    this.canvas = canvas;
  }

  show(scene) {
    this.scene = scene;
    this.places = Float64Array.from(scene.starts, (start) => start + 0.5);
    this.heights = new Float64Array(scene.root + 1);
    for (let node = scene.n; node <= scene.root; node++) {
      const [a, b] = scene.childrenOf(node);
      this.places[node] = (this.places[a] + this.places[b]) / 2;
      this.heights[node] = scene.costs[node - scene.n];
    }
    const sorted = this.heights.toSorted();
    [this.lowest, this.highest] = [sorted[0], sorted[scene.root] || 1];
    this.knee = sorted[Math.floor(0.75 * scene.root)] || this.highest;
    [this.first, this.span] = [0, scene.n];
  }

  get step() {
    return (this.size[0] - MARGIN.left - MARGIN.right) / this.span;
  }

  x(place) {
    return MARGIN.left + (place - this.first) * this.step;
  }

  y(cost) {
    const [own, low, high] = [cost, this.lowest, this.highest].map((value) => Math.asinh(value / this.knee));
    const share = (own - low) / (high - low);
    return MARGIN.top + (1 - share) * (this.size[1] - MARGIN.top - MARGIN.bottom);
  }

  point(node) {
    return [this.x(this.places[node]), this.y(this.heights[node])];
  }

  pan([right]) {
    this.first = clamp(this.first - right / this.step, 0, this.scene.n - this.span);
  }

  // About a point on the screen. Returns whether anything changed.
  zoom(factor, [x] = [this.size[0] / 2]) {
    const before = this.span;
    this.span = Math.min(Math.max(before / factor, 8), this.scene.n);
    this.pan([(x - MARGIN.left) * (1 - before / this.span)]);
    return this.span !== before;
  }

  reveal(node) {
    const [x] = this.point(node);
    this.pan([clamp(x, MARGIN.left + 10, this.size[0] - 20) - x]);
  }

  // The nearest patch, or the merge whose crossbar is nearest.
  nodeAt([offsetX, offsetY]) {
    const { scene } = this;
    let [best, least] = [-1, 20];
    for (let node = 0; node <= scene.root; node++) {
      const [a, b] = node < scene.n ? [node, node] : scene.childrenOf(node);
      const aside = Math.max(this.x(this.places[a]) - offsetX, offsetX - this.x(this.places[b]), 0);
      const distance = Math.hypot(aside, this.y(this.heights[node]) - offsetY);
      if (distance < least) [best, least] = [node, distance];
    }
    return best;
  }

  // `colours` has one for each node. With `nObjects`, the regions that split and merge start from are ringed.
  draw(colours, selected, hovered, nObjects) {
    const { scene } = this, context = freshContext(this.canvas);
    const [width, height] = (this.size = [this.canvas.clientWidth, this.canvas.clientHeight]);
    this.drawAxis(context);
    context.rect(MARGIN.left - 4, 0, width, height);
    context.clip();
    if (selected >= 0) {
      context.fillStyle = "#ffd25e1c";
      context.fillRect(this.x(scene.starts[selected]), 0, scene.sizes[selected] * this.step, height);
    }
    const branches = new Map();
    for (let node = 0; node <= scene.root; node++) {
      if (!branches.has(colours[node])) branches.set(colours[node], new Path2D());
      this.addStem(branches.get(colours[node]), node);
      if (node >= scene.n) continue;
      context.fillStyle = css(colours[node]);
      context.fillRect(this.x(scene.starts[node]), height - 8, this.step + 0.5, 8);
    }
    // Lightened, since many legends are dark.
    for (const [colour, path] of branches) stroke(context, path, css(colour.map((c) => 60 + 0.77 * c)), 1.2);
    const last = Math.max(scene.root - nObjects + 1, scene.n - 1);
    for (let node = 0; nObjects && node <= last; node++) {
      if (node !== scene.root && scene.parents[node] <= last) continue;
      const ring = new Path2D();
      ring.arc(...this.point(node), 5, 0, 2 * Math.PI);
      stroke(context, ring, "#e8ecf3", 1.5);
    }
    this.drawBranch(context, hovered, "#fff");
    this.drawBranch(context, selected, ACCENT);
  }

  addStem(path, node) {
    if (node === this.scene.root) return;
    const [x, y] = this.point(node), [parentX, parentY] = this.point(this.scene.parents[node]);
    path.moveTo(x, y);
    path.lineTo(x, parentY);
    path.lineTo(parentX, parentY);
  }

  drawBranch(context, from, colour) {
    if (from < 0) return;
    const path = new Path2D();
    for (let node = from; node >= 0; node = this.scene.parents[node]) this.addStem(path, node);
    stroke(context, path, colour, 2);
    context.beginPath();
    context.arc(...this.point(from), 4.5, 0, 2 * Math.PI);
    context.fillStyle = colour;
    context.fill();
  }

  drawAxis(context) {
    Object.assign(context, { font: "11px system-ui, sans-serif", fillStyle: "#939eb2", textAlign: "right" });
    const top = 10 ** Math.floor(Math.log10(this.highest));
    let previous = -Infinity;
    for (const cost of [3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0].map((share) => share * top)) {
      const y = this.y(cost);
      if (cost > this.highest || (cost && (y - previous < 18 || this.y(0) - y < 18))) continue;
      context.fillText(Number(cost.toPrecision(1)), MARGIN.left - 10, y + 4);
      stroke(context, new Path2D(`M${MARGIN.left} ${y}H${this.size[0]}`), "#2a3140", 1);
      previous = y;
    }
  }
}
