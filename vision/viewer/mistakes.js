// The overall score, the commonest mistakes and the confusion matrix, each of which leads to the images.

const N_COMMONEST = 4;
const MOST_ROWS = 120;

const isChosen = (truth, predicted) => String(state.mistake) === String([truth, predicted]);

function chooseMistake(mistake, staysHere) {
  state.mistake = mistake;
  if (mistake) byId("wrong").checked = true;
  gallery.sort();
  gallery.mark();
  if (mistake && !staysHere) gallery.open(0);
  else gallery.reveal();
  relabel();
  remember();
}

// While split and merge is on, only the image that is shown has scores that describe it.
function showScores() {
  if (!hasScores) return;
  const isMixed = isOn("mixes"), scores = isMixed ? state.scores : overall;
  say({
    "overall-scope": isMixed ? "This image, with split and merge" : `All pixels of ${counted(images.length, "image")}`,
    "overall-accuracy": percent(scores.accuracy),
    "overall-iou": percent(scores.iou),
    "mistakes-scope": isMixed ? "this image" : "all images",
  });
  const listed = scores.mistakes.slice(0, N_COMMONEST).filter(([, , n]) => n >= 0.005 * scores.nWrong);
  if (state.mistake && !listed.some(([a, b]) => isChosen(a, b))) {
    listed.splice(N_COMMONEST - 1, 1, [...state.mistake, scores.count(...state.mistake)]);
  }
  const list = byId("mistakes"), focused = [...list.children].indexOf(document.activeElement);
  list.replaceChildren(...listed.map(([truth, predicted, n]) => {
    const share = n >= 0.005 * scores.nWrong && n ? percent(n / scores.nWrong, 0) : "<1%", isPressed = isChosen(truth, predicted);
    return element("button", {
      ariaPressed: isPressed,
      title: `${names[truth]} labelled as ${names[predicted]}: ${share} of the wrong pixels`,
      onclick: () => chooseMistake(isPressed ? null : [truth, predicted], isMixed),
    }, chipOf(truth), element("em", {}, "as"), chipOf(predicted), element("b", {}, isPressed ? `${share} ✕` : share));
  }));
  if (!listed.length) list.append(element("p", {}, scores.nWrong ? "No mistake stands out." : "No pixel is wrong."));
  list.children[focused]?.focus();
}

function showMatrix() {
  if (!hasScores || !state.scene) return;
  const isOne = isOn("only-this") || isOn("mixes"), scores = isOne ? state.scores : overall;
  byId("only-this").parentElement.hidden = isOn("mixes");
  const ranked = new Set([...scores.mistakes.flatMap(([a, b]) => [a, b]), ...scores.true.keys()]);
  const columns = [...ranked].slice(0, MOST_ROWS).sort((a, b) => a - b);
  const scope = isOne ? `${state.scene.name}${isOn("mixes") ? ", with split and merge" : ""}` : counted(images.length, "image");
  say({
    summary: `${scope}: pixel accuracy ${percent(scores.accuracy)}, class accuracy ${percent(scores.classAccuracy)}, mean IoU ${percent(scores.iou)}.`
      + (ranked.size > MOST_ROWS ? ` These are the ${MOST_ROWS} classes with the commonest mistakes.` : ""),
  });
  const cell = (truth, predicted) => {
    const n = scores.count(truth, predicted), share = n / scores.true.get(truth);
    if (!n) return element("td", {});
    const text = share < 0.005 ? "·" : (100 * share).toFixed(0);
    const title = `${names[truth]} labelled as ${names[predicted]}: ${counted(n, "pixel")}`;
    const style = `background: rgb(${truth === predicted ? "40 160 100" : "235 50 85"} / ${0.08 + 0.8 * Math.sqrt(share)})`;
    const onclick = () => {
      byId("confusion").close();
      chooseMistake([truth, predicted], isOne);
    };
    return element("td", { title, style }, truth === predicted ? text : element("button", { ariaLabel: title, tabIndex: -1, onclick }, text));
  };
  const score = (tag, text) => element(tag, { className: "score" }, text);
  byId("matrix").replaceChildren(
    element("thead", {}, element("tr", {}, element("th", {}, "predicted →\ntrue ↓"), score("th", "right"), score("th", "IoU"),
      ...columns.map((k) => element("th", { scope: "col" }, chipOf(k))))),
    element("tbody", {}, ...columns.filter((k) => scores.true.has(k)).map((truth) =>
      element("tr", {}, element("th", { scope: "row" }, chipOf(truth)),
        score("td", percent(scores.accuracyOf(truth))), score("td", percent(scores.iouOf(truth))),
        ...columns.map((predicted) => cell(truth, predicted))))),
  );
  byId("matrix").querySelector("button")?.setAttribute("tabindex", 0);
  if (!byId("confusion").open) byId("confusion").showModal();
}

// The matrix is one stop for Tab. The arrows go to the next mistake, or to the nearest in the next row that has one.
byId("matrix").onkeydown = (event) => {
  const cells = [...byId("matrix").querySelectorAll("button")], here = cells.indexOf(event.target);
  const rowOf = (button) => button.closest("tr").rowIndex, columnOf = (button) => button.parentElement.cellIndex;
  const distance = (button) => MOST_ROWS * Math.abs(rowOf(button) - rowOf(event.target)) + Math.abs(columnOf(button) - columnOf(event.target));
  const nearest = (sign) => cells.filter((button) => sign * (rowOf(button) - rowOf(event.target)) > 0).sort((a, b) => distance(a) - distance(b))[0];
  const next = { ArrowLeft: () => cells[here - 1], ArrowRight: () => cells[here + 1], ArrowUp: () => nearest(-1), ArrowDown: () => nearest(1) }[event.key]?.();
  if (!next) return;
  event.preventDefault();
  [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
};
