// Turn mouse, touch and keys on a map into `zoom`, `pan`, `pick`, `hover` and `reset`.
// Places and distances are fractions of the map's width.

const CLICK_SLOP = 5; // pixels
const KEY_STEP = 0.1;
export const ZOOM_STEP = 1.6;

export function listen(canvas, map) {
  const fingers = new Map();
  let travelled = 0;

  const place = ({ clientX, clientY }) => {
    const { left, top, width } = canvas.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / width];
  };
  const grip = () => {
    const [[x, y], [otherX, otherY] = [x, y]] = fingers.values();
    return { x: (x + otherX) / 2, y: (y + otherY) / 2, span: Math.hypot(x - otherX, y - otherY) };
  };

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    fingers.set(event.pointerId, place(event));
    travelled = fingers.size > 1 ? Infinity : 0;
  };
  canvas.onpointermove = (event) => {
    if (!fingers.has(event.pointerId)) return map.hover(...place(event), event);
    const before = grip();
    fingers.set(event.pointerId, place(event));
    const after = grip();
    travelled += Math.hypot(after.x - before.x, after.y - before.y) * canvas.clientWidth;
    if (before.span && after.span) map.zoom(after.span / before.span, before.x, before.y);
    map.pan(after.x - before.x, after.y - before.y);
  };
  canvas.onpointerup = (event) => {
    if (fingers.delete(event.pointerId) && travelled < CLICK_SLOP) map.pick(...place(event));
  };
  canvas.onpointercancel = (event) => fingers.delete(event.pointerId);

  // One finger scrolls the page past a whole map, but two are always the map's.
  canvas.addEventListener("touchmove", (event) => event.touches.length > 1 && event.cancelable && event.preventDefault(), { passive: false });

  canvas.addEventListener(
    "wheel",
    (event) => {
      // The plain wheel always scrolls the page.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      const isPinch = event.ctrlKey && Math.abs(pixels) < 50; // a trackpad's, which comes in small steps
      map.zoom(Math.exp(-pixels * (isPinch ? 0.01 : 0.003)), ...place(event));
    },
    { passive: false },
  );

  canvas.onkeydown = (event) => {
    const step = event.shiftKey ? KEY_STEP / 5 : KEY_STEP;
    const action = {
      ArrowLeft: () => map.pan(step, 0),
      ArrowRight: () => map.pan(-step, 0),
      ArrowUp: () => map.pan(0, step),
      ArrowDown: () => map.pan(0, -step),
      "+": () => map.zoom(ZOOM_STEP),
      "=": () => map.zoom(ZOOM_STEP),
      "-": () => map.zoom(1 / ZOOM_STEP),
      0: map.reset,
      Enter: () => map.pick(0.5, 0.5, Infinity),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
}
