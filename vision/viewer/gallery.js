// The strip of thumbnails, with their scores and their order.

for (const option of [...byId("order").options]) {
  if (option.value !== "files" && (option.value === "expected") === page.hasMasks) option.remove();
}

const gallery = {
  order: [],
  buttons: images.map(({ name, thumbnail }, index) =>
    element("button", { title: name, tabIndex: -1, onclick: () => choose(index) },
      element("img", { loading: "lazy", src: thumbnail, alt: name }), element("b", {})),
  ),

  // An image's share of the chosen mistake, or else its score.
  figureOf(index) {
    if (state.mistake) return scoresOf[index].count(...state.mistake) / overall.count(...state.mistake);
    return scoresOf[index][byId("order").value === "iou" ? "iou" : "accuracy"];
  },

  sort() {
    const ranks = images.map((_, index) => {
      const figure = this.figureOf(index);
      if (state.mistake) return -figure || 0;
      if (byId("order").value === "expected") return -images[index].expectedError || 0;
      return byId("order").value === "files" || Number.isNaN(figure) ? 2 : figure;
    });
    this.order = [...images.keys()].sort((a, b) => ranks[a] - ranks[b]);
    byId("images").replaceChildren(...this.order.map((index) => this.buttons[index]));
    byId("order").disabled = Boolean(state.mistake);
    this.showScores();
  },

  // Split and merge relabels only the image that is shown, so the others' scores would mislead.
  showScores() {
    this.buttons.forEach(({ lastChild: badge }, index) => {
      const figure = this.figureOf(index);
      const isShown = !isOn("mixes") && (state.mistake ? figure > 0 : figure >= 0);
      badge.textContent = !isShown ? "" : state.mistake ? `${scoresOf[index].count(...state.mistake).toLocaleString("en")} px` : percent(figure);
      badge.style.color = state.mistake ? "var(--wrong)" : `hsl(${140 * clamp(2 * figure - 1, 0, 1) ** 2} 90% 74%)`;
    });
  },

  mark() {
    const place = this.order.indexOf(state.index), hasFocus = byId("images").contains(document.activeElement);
    this.buttons.forEach((button, index) => {
      const isCurrent = index === state.index;
      if (isCurrent || button.tabIndex === 0) Object.assign(button, { ariaCurrent: isCurrent, tabIndex: isCurrent - 1 });
    });
    if (hasFocus) this.buttons[state.index].focus({ preventScroll: true });
    say({ position: `${place + 1} / ${images.length}` });
  },

  // Never after a click, since the second of a double click would then land on another image.
  reveal() {
    const strip = byId("images"), { offsetLeft, offsetWidth } = this.buttons[state.index];
    strip.scrollLeft = offsetLeft + (offsetWidth - strip.clientWidth) / 2;
  },

  open(place) {
    choose(this.order[clamp(place, 0, images.length - 1)]);
    this.reveal();
  },

  step(by) {
    this.open(this.order.indexOf(state.index) + by);
  },
};

byId("images").addEventListener("wheel", (event) => {
  const strip = event.currentTarget, before = strip.scrollLeft;
  if (!event.ctrlKey) strip.scrollLeft += event.deltaY;
  if (strip.scrollLeft !== before) event.preventDefault();
}, { passive: false });
