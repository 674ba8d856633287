// The brush, the list of classes, and saving.

const VOID_NAME = /^[_ ]*(void|unlabell?ed|ignored?)[_ ]*$/i; // which a legend takes to mean no class

const painter = {
  name: palette.classes[0]?.name, // of the chosen class
  sheet: null,
  earlier: null,
  grid: null,
  version: 0, // of the grid's pixels
  stroke: null, // while the brush is down

  show(sheet, earlier) {
    this.lift();
    Object.assign(this, { sheet, earlier });
    this.repaint();
  },

  repaint() {
    this.stroke = null;
    this.grid = this.earlier || this.sheet.strokes.length ? this.sheet.gridOver(this.earlier) : null;
    this.showStatus();
  },

  // Returns whether the brush could be put down.
  lower(pixel, scale) {
    if (state.tool === "brush" && this.name === undefined) {
      this.tell("Name a class first.", true);
      return false;
    }
    this.lift();
    byId("strokes").checked = true;
    this.grid ??= this.sheet.gridOver(null);
    const radius = Math.max(Math.round((10 * valueOf("size")) / 2 / scale) / 10, 0.5);
    this.stroke = { name: state.tool === "brush" ? this.name : null, radius, points: [] };
    this.extend([pixel]);
    return true;
  },

  extend(pixels) {
    if (!this.stroke) return;
    const { name, radius, points } = this.stroke;
    for (const pixel of pixels) {
      const last = points.at(-1);
      if (last && Math.hypot(pixel[0] - last[0], pixel[1] - last[1]) <= radius / 4) continue;
      drawLine(this.grid, last ?? pixel, pixel, radius, palette.indexOf(name) + 1);
      points.push(pixel);
    }
    this.version++;
    drawPictures();
  },

  lift() {
    if (this.stroke) this.sheet.add(this.stroke);
    this.stroke = null;
    if (this.sheet) this.showStatus();
  },

  edit(change) {
    if (!this.sheet) return;
    this.lift();
    change(this.sheet);
    this.sheet.changed();
    this.repaint();
    drawPictures();
  },

  undo() {
    this.edit(({ strokes, undone }) => undone.push(...strokes.splice(-1)));
  },

  redo() {
    this.edit(({ strokes, undone }) => strokes.push(...undone.splice(-1)));
  },

  clear() {
    this.edit((sheet) => sheet.add({}));
  },

  pick(k) {
    if (!palette.classes[k]) return;
    this.name = palette.classes[k].name;
    this.markClasses();
    byId("classes").children[k].firstChild.checked = true;
    useTool("brush");
  },

  listClasses() {
    if (palette.indexOf(this.name) < 0) this.name = palette.classes[0]?.name;
    byId("classes").replaceChildren(...palette.classes.map(({ name, colour }, k) =>
      element("label", {}, element("input", { type: "radio", name: "class", title: name, onclick: () => this.pick(k) }), chip(name, colour))));
    this.markClasses();
  },

  // The classes that the pictures show come first.
  markClasses() {
    const shown = new Set([state.labels, state.scene?.truth].flatMap((grid) => [...(grid?.present ?? [])].map((value) => names[value - 1])));
    const sought = byId("class-name").value.trim().toLowerCase();
    const matches = palette.classes.map(({ name }) => name.toLowerCase().includes(sought));
    palette.classes.forEach(({ name }, k) => {
      const label = byId("classes").children[k], isAbsent = shown.size > 0 && !shown.has(name);
      Object.assign(label, { className: isAbsent ? "absent" : "", hidden: !matches[k] && matches.includes(true) });
      label.style.order = Number(isAbsent && palette.classes.length > 9);
      label.firstChild.checked = name === this.name;
    });
    byId("amending").hidden = palette.indexOf(this.name) < palette.nFixed;
  },

  // Hands `use` the typed name, if a new class may have it.
  withNewName(use) {
    const field = byId("class-name"), name = field.value.trim();
    if (!name) return field.focus();
    if (VOID_NAME.test(name)) return this.tell(`“${name}” means no class. Leave such pixels unpainted, or choose another name.`, true);
    if (palette.indexOf(name) < 0 && use(name) === false) return;
    field.value = "";
    palette.keep();
    this.listClasses();
    this.pick(palette.indexOf(name));
    this.showStatus();
  },

  addClass() {
    const field = byId("class-name"), sought = field.value.trim();
    const alike = palette.classes.find(({ name }) => name.toLowerCase() === sought.toLowerCase());
    if (alike && palette.indexOf(sought) < 0) field.value = alike.name;
    this.withNewName((name) => {
      if (palette.classes.length < page.palette.spare.length) return palette.add(name);
      this.tell(`Beyond ${page.palette.spare.length} classes, name new ones in a legend file.`, true);
      return false;
    });
  },

  renameClass() {
    this.withNewName((name) => {
      for (const sheet of sheets) {
        const own = [...sheet.strokes, ...sheet.undone].filter((stroke) => stroke.name === this.name);
        for (const stroke of own) stroke.name = name;
        if (own.length) sheet.changed();
      }
      palette.classes[palette.indexOf(this.name)].name = name;
    });
  },

  removeClass() {
    const user = sheets.find(({ strokes }) => strokes.some(({ name }) => name === this.name));
    if (user) return this.tell(`“${this.name}” has strokes on ${user.image.name}. Undo them first.`, true);
    for (const sheet of sheets) sheet.undone = [];
    palette.classes.splice(palette.indexOf(this.name), 1);
    palette.keep();
    this.refresh();
  },

  refresh() {
    this.listClasses();
    if (this.sheet) this.repaint();
    draw();
  },

  // A sheet that has been wiped is saved too, so that it replaces its earlier file.
  get toSave() {
    return sheets.filter((sheet) => sheet.isPainted || sheet.hasFile);
  },

  async save() {
    this.lift();
    const chosen = this.toSave, owners = new Map();
    if (!chosen.length) return;
    for (const { image: { name, stem, slice } } of chosen) {
      const key = `${stem.toLowerCase()}/${slice}`;
      if (owners.has(key)) return this.tell(`${owners.get(key)} and ${name} would share a stroke file. Clear one of them.`, true);
      owners.set(key, name);
    }
    this.tell("Saving…");
    const [archive, saves] = await archiveOf(chosen);
    element("a", { href: URL.createObjectURL(archive), download: "strokes.zip" }).click();
    chosen.forEach((sheet, i) => sheet.saved(saves[i]));
    this.showStatus();
    this.tell("Unpack strokes.zip, and add to your command for training\n--strokes strokes");
  },

  tell(text, isUrgent) {
    say({ status: text });
    byId("status").className = isUrgent ? "urgent" : "";
  },

  showStatus() {
    const nPainted = sum(sheets.map(({ isPainted }, index) => gallery.buttons[index].classList.toggle("painted", isPainted)));
    const isDue = sheets.some(({ isSaved }) => !isSaved), { sheet } = this;
    const can = { undo: sheet?.strokes.length, redo: sheet?.undone.length, clear: sheet?.isPainted, save: this.toSave.length };
    for (const [id, is] of Object.entries(can)) byId(id).disabled = !is;
    byId("save").className = isDue ? "due" : "";
    const isPartial = !page.hasStrokes && (page.isTrainedOnStrokes || sheets.some(({ isPainted, keptBase }) => isPainted && keptBase));
    if (isDue && store.hasFailed) this.tell("The browser cannot keep these strokes. Save them before you leave.", true);
    else if (isDue && isPartial) this.tell("To add to your earlier strokes, make this page again with --strokes. These will stay.", true);
    else if (sheets.some(({ isMissed }) => isMissed)) this.tell("The folder lacks the strokes that you saved last. Unpack the newest archive, which may be called “strokes (1).zip”.", true);
    else if (!palette.classes.length) this.tell("Type a class's name and press Enter. Then paint a few strokes of it.");
    else this.tell(nPainted ? `Strokes on ${counted(nPainted, "image")}${isDue ? ", not yet saved" : ""}.` : "No strokes yet.");
  },
};

// Another tab shows the same page.
addEventListener("storage", ({ key }) => {
  if (!key?.startsWith(store.prefix)) return;
  sheets.find((sheet) => store.prefix + sheet.key === key)?.load();
  palette.load();
  painter.refresh();
});

addEventListener("beforeunload", (event) => {
  if (store.hasFailed && sheets.some(({ isSaved }) => !isSaved)) event.preventDefault();
});
