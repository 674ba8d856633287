// Pointing, clicking, dragging, pinching and scrolling on a view that can `pan` and `zoom`.

const TREMOR = 4; // screen pixels, within which a drag is a click

// `press` may take a drag over, by returning its { move, end, cancel }. `moved` follows a pan or a zoom.
function listenToGestures(view, { hover, click, moved, press }) {
  const { canvas } = view, fingers = new Map();
  let start, taken;
  const pointOf = ({ clientX, clientY }) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  };
  const from = (a, b) => [b[0] - a[0], b[1] - a[1]];

  canvas.onpointerdown = (event) => {
    if (!state.scene) return;
    canvas.setPointerCapture(event.pointerId);
    fingers.set(event.pointerId, pointOf(event));
    taken?.cancel(); // a second finger makes it a pinch
    start = fingers.size === 1 && event.button === 0 ? pointOf(event) : null;
    taken = start && !event.shiftKey && press?.(start);
  };
  canvas.onpointermove = (event) => {
    if (!state.scene) return;
    const at = pointOf(event), before = fingers.get(event.pointerId);
    if (taken) taken.move([...(event.getCoalescedEvents?.() ?? []), event].map(pointOf));
    if (taken || !before) return hover(at);
    if (start && Math.hypot(...from(start, at)) < TREMOR) return;
    start = null;
    const other = [...fingers.values()].find((finger) => finger !== before);
    if (other) view.zoom(Math.hypot(...from(other, at)) / Math.hypot(...from(other, before)) || 1, other);
    else view.pan(from(before, at));
    fingers.set(event.pointerId, at);
    moved();
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (!fingers.delete(event.pointerId)) return;
    if (taken) taken.end();
    else if (start && event.type === "pointerup") click(start);
    start = taken = null;
  };
  canvas.onpointerleave = ({ pointerType }) => state.scene && pointerType !== "touch" && hover(null);
  canvas.oncontextmenu = (event) => press && event.preventDefault(); // the right button pans
  canvas.addEventListener("wheel", (event) => {
    if (!state.scene) return;
    const unit = event.deltaMode ? 30 : 1, isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (isSideways) view.pan([-unit * event.deltaX, 0]);
    else if (!view.zoom(Math.exp((-unit * event.deltaY) / (event.ctrlKey ? 100 : 400)), pointOf(event))) {
      if (event.deltaY > 0 && !event.ctrlKey) return; // the page may scroll
    }
    event.preventDefault();
    moved();
    hover(pointOf(event));
  }, { passive: false });
}
