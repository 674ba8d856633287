// Scores from a confusion matrix, as in `vision.output.Scores`. What is undefined is NaN.

class Scores {
  // `cells` are [true class, predicted class, pixels], and those of one pair add up.
  constructor(cells) {
    this.counts = new Map();
    for (const [truth, predicted, n] of cells) {
      this.counts.set(truth * names.length + predicted, this.count(truth, predicted) + n);
    }
    [this.true, this.predicted, this.mistakes] = [new Map(), new Map(), []];
    for (const [key, n] of this.counts) {
      const truth = Math.floor(key / names.length), predicted = key % names.length;
      this.true.set(truth, (this.true.get(truth) ?? 0) + n);
      this.predicted.set(predicted, (this.predicted.get(predicted) ?? 0) + n);
      if (truth !== predicted) this.mistakes.push([truth, predicted, n]);
    }
    this.mistakes.sort((a, b) => b[2] - a[2]);
    this.total = sum([...this.true.values()]);
    this.nWrong = sum(this.mistakes.map(([, , n]) => n));
    this.accuracy = (this.total - this.nWrong) / this.total;
    const mean = (score) => sum([...this.true.keys()].map(score)) / this.true.size;
    this.classAccuracy = mean((k) => this.accuracyOf(k));
    this.iou = mean((k) => this.iouOf(k));
  }

  // Of two maps, where both have a class.
  static between({ values: truth }, { values: labels }) {
    const runs = [];
    for (let start = 0, end = 1; start < truth.length; start = end++) {
      while (end < truth.length && truth[end] === truth[start] && labels[end] === labels[start]) end++;
      if (truth[start] && labels[start]) runs.push([truth[start] - 1, labels[start] - 1, end - start]);
    }
    return new Scores(runs);
  }

  count(truth, predicted) {
    return this.counts.get(truth * names.length + predicted) ?? 0;
  }

  accuracyOf(k) {
    return this.count(k, k) / this.true.get(k);
  }

  iouOf(k) {
    return this.count(k, k) / (this.true.get(k) + (this.predicted.get(k) ?? 0) - this.count(k, k));
  }
}

const scoresOf = images.map(({ confusion }) => new Scores(confusion ?? []));
const overall = new Scores(images.flatMap(({ confusion }) => confusion ?? []));
const hasScores = overall.total > 0;

// 1 where a label is wrong, or is this one `mistake`; 2 elsewhere.
function wrongPixels(truth, { values: labels }, mistake) {
  const { values: wanted } = truth, values = new Uint8Array(labels.length);
  const [a, b] = mistake?.map((k) => k + 1) ?? [0, 0];
  for (let i = 0; i < values.length; i++) {
    const isWrong = a ? wanted[i] === a && labels[i] === b : wanted[i] !== labels[i] && wanted[i] && labels[i];
    values[i] = isWrong ? 1 : 2;
  }
  return truth.like(values);
}
