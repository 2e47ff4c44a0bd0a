// Panning and zooming of the map by mouse, touch and keyboard.

const DRAG_THRESHOLD = 6;
const KEY_PAN_DISTANCE = 60;
const WHEEL_PIXELS_PER_DOUBLING = 100;

const activePointers = new Map();
let isDragging = false;

function panMap(dx, dy) {
  const { centre, scale } = screenView;
  setScreenView({ centre: { x: centre.x + dx / scale, y: centre.y + dy / scale }, scale });
}

// Keeps `clientPoint` fixed or, without it, the centre.
function zoomMap(factor, clientPoint) {
  const { centre, scale, element, width, height } = screenView;
  setScreenView({ centre, scale: scale * factor });
  if (!clientPoint) return;
  const { left, top } = element.getBoundingClientRect();
  const growth = screenView.scale / scale - 1;
  panMap((clientPoint.x - left - width / 2) * growth, (clientPoint.y - top - height / 2) * growth);
}

const showWholeFrame = () => setScreenView(computeFrameFit(screenView));

function handlePointerDown({ pointerId, button, isPrimary, x, y }) {
  if (button) return;
  if (isPrimary) activePointers.clear();
  activePointers.set(pointerId, { x, y });
  isDragging = activePointers.size > 1;
}

// One pointer pans, and two pinch. The pointer is captured only during a drag, so that a click reaches its pin.
function handlePointerMove({ pointerId, x, y }) {
  const previous = activePointers.get(pointerId);
  const current = { x, y };
  if (!previous || (!isDragging && computeDistance(previous, current) < DRAG_THRESHOLD)) return;
  isDragging = true;
  screenView.element.setPointerCapture(pointerId);
  activePointers.set(pointerId, current);
  const other = [...activePointers.values()].find((point) => point !== current);
  panMap((previous.x - x) / activePointers.size, (previous.y - y) / activePointers.size);
  if (other) zoomMap(computeDistance(current, other) / Math.max(computeDistance(previous, other), 1), { x: (x + other.x) / 2, y: (y + other.y) / 2 });
}

// Without Ctrl the wheel scrolls the page. A touchpad's pinch also sets ctrlKey.
function handleMapWheel(event) {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomMap(2 ** clamp(-event.deltaY / WHEEL_PIXELS_PER_DOUBLING, -1, 1), event);
}

const MAP_SHORTCUTS = new Map(Object.entries({
  ArrowLeft: () => panMap(-KEY_PAN_DISTANCE, 0),
  ArrowRight: () => panMap(KEY_PAN_DISTANCE, 0),
  ArrowUp: () => panMap(0, -KEY_PAN_DISTANCE),
  ArrowDown: () => panMap(0, KEY_PAN_DISTANCE),
  "+": () => zoomMap(2),
  "=": () => zoomMap(2),
  "-": () => zoomMap(0.5),
  0: showWholeFrame,
  Escape: () => document.activeElement.blur(),
}));

function handleMapKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !MAP_SHORTCUTS.has(event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  MAP_SHORTCUTS.get(event.key)();
}

function handleClusterKeyDown(event) {
  if (!["Escape", "ArrowUp", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.key === "ArrowUp") event.target.previousElementSibling?.focus();
  else if (event.key === "ArrowDown") event.target.nextElementSibling?.focus();
  else {
    listPins([]);
    screenView.element.focus();
  }
}

if (report.map) {
  const viewport = screenView.element;
  viewport.addEventListener("pointerdown", handlePointerDown);
  viewport.addEventListener("pointermove", handlePointerMove);
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, ({ pointerId }) => activePointers.delete(pointerId));
  viewport.addEventListener("dblclick", (event) => event.target === viewport && zoomMap(2, event));
  viewport.addEventListener("wheel", handleMapWheel, { passive: false });
  viewport.addEventListener("keydown", handleMapKeyDown);
  getElement("cluster-list").addEventListener("keydown", handleClusterKeyDown);
  getElement("zoom-in").onclick = () => zoomMap(2);
  getElement("zoom-out").onclick = () => zoomMap(0.5);
  getElement("zoom-frame").onclick = showWholeFrame;
}
