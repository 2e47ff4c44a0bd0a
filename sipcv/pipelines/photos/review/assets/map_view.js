// A view of the map: the basemap, pins, places and labels at one centre and scale. North is up.

const DOT_DIAMETER = 14;
const CLUSTER_DIAMETER = 28;
const PLACE_DIAMETER = 10;
const LABEL_FONT = "600 11px sans-serif";
const LABEL_LINE_HEIGHT = 14;
const LABEL_PADDING = 8;
const MAX_PLACE_LABELS = 150;
const MAX_LABEL_LENGTH = 30;
const RANKS_PER_LINE = 4;
const FIT_MARGIN = 30;
const MIN_METRES_PER_PIXEL = 0.1;
const MIN_FIT_METRES_PER_PIXEL = 1;
// In descending order of urgency.
const PIN_STATES = {
  confirmed: "confirmed",
  unsettled: "disputed",
  "above-threshold": "flagged",
  "not-current": "may not be current",
  "below-threshold": "not flagged",
  rejected: "rejected",
};
// SVG paths relative to the place, in order of label priority.
const PLACE_SYMBOLS = {
  base: "m0-8 5 15-13-9h16l-13 9z",
  "cut-off": "m-4-4 8 8m0-8-8 8",
  uncertain: "m0-5 5 5-5 5-5-5z",
};

const textMeasurer = Object.assign(document.createElement("canvas").getContext("2d"), { font: LABEL_FONT });

function appendSvgElement(parent, tagName, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

function setPixelStyles(element, styles) {
  for (const [name, pixels] of Object.entries(styles)) element.style[name] = `${pixels}px`;
}

// `centre` is in map units, `scale` in pixels per map unit, and `spacing` is the least distance of pins, in pixels.
function createMapView(element) {
  const basemap = appendSvgElement(element, "svg", { class: "basemap", "aria-hidden": true });
  const [width, height] = report.map.size;
  appendSvgElement(basemap, "rect", { width, height, fill: "#f6f3ec" });
  for (const image of report.map.waterImages) appendSvgElement(basemap, "image", { ...image, preserveAspectRatio: "none" });
  for (const { className, data } of report.map.roadPaths) appendSvgElement(basemap, "path", { class: className, d: data });
  const symbols = appendSvgElement(element, "svg", { class: "map-symbols", "aria-hidden": true });
  const scaleBar = appendElement(element, "div", { className: "scale-bar" });
  appendElement(element, "div", { className: "north-arrow", textContent: "▲\nN" });
  const markers = appendElement(element, "div");
  return { element, basemap, symbols, scaleBar, markers, width: 0, height: 0, centre: { x: 0, y: 0 }, scale: 1, spacing: CLUSTER_DIAMETER + 4 };
}

const toViewPoint = (view, { x, y }) => ({ x: (x - view.centre.x) * view.scale + view.width / 2, y: (y - view.centre.y) * view.scale + view.height / 2 });
const getVisibleBox = (view) => createBox(view.centre, view.width / view.scale, view.height / view.scale);

// Returns the centre and scale at which `box` fills the view, less `margin` pixels on each side.
function computeFit(view, { left, top, right, bottom }, margin = FIT_MARGIN, minMetresPerPixel = MIN_FIT_METRES_PER_PIXEL) {
  const maxScale = report.map.metresPerUnit / minMetresPerPixel;
  const scale = Math.min((view.width - 2 * margin) / (right - left), (view.height - 2 * margin) / (bottom - top), maxScale);
  return { centre: { x: (left + right) / 2, y: (top + bottom) / 2 }, scale };
}

const computeFrameFit = (view) => computeFit(view, getFrameBox(), 0, MIN_METRES_PER_PIXEL);

function getPinState(group) {
  if (hasWarning(group) && getGroupLabel(group) !== 0) return "not-current";
  if (isDisputed(group)) return "unsettled";
  return ["rejected", "confirmed"][getGroupLabel(group)] ?? (isFlagged(group.photos[0]) ? "above-threshold" : "below-threshold");
}

// Returns [state, count] for each state that occurs, the most urgent first.
function countPinStates(pins) {
  const counts = Object.keys(PIN_STATES).map((state) => [state, pins.filter((pin) => pin.state === state).length]);
  return counts.filter(([, count]) => count);
}

function formatPin({ group, state }) {
  const [{ name, text }] = group.photos;
  return `#${group.rank} ${name ? formatPath(name) : truncateLabel(text ?? "")} (${PIN_STATES[state]})`;
}

function formatCluster(pins) {
  if (pins.length === 1) return formatPin(pins[0]);
  const counts = countPinStates(pins).map(([state, count]) => `${formatNumber(count)} ${PIN_STATES[state]}`);
  return `${formatCount(pins.length, "photo")}: ${counts.join(", ")}`;
}

// The centre has the most urgent state, and the ring has a sector for each state. The only number is the count.
function appendCluster(view, { point, pins, diameter }) {
  const stateCounts = countPinStates(pins);
  const title = formatCluster(pins);
  const button = appendElement(view.markers, "button", { className: "pin", title, ariaLabel: title });
  const ring = appendElement(button, "span");
  const textContent = pins.length < 1000 ? pins.length : `${Math.floor(pins.length / 1000)}k+`;
  const disc = appendElement(ring, "b", { className: stateCounts[0][0], textContent: pins.length > 1 ? textContent : "" });
  const discDiameter = stateCounts.length > 1 ? diameter - 8 : diameter;
  let percentage = 0;
  const sectors = stateCounts.map(([state, count]) => `var(--${state}) 0 ${(percentage += (100 * count) / pins.length)}%`);
  if (stateCounts.length > 1) ring.style.background = `conic-gradient(${sectors})`;
  setPixelStyles(button, { left: point.x, top: point.y, width: view.spacing, height: view.spacing });
  setPixelStyles(ring, { width: diameter, height: diameter });
  setPixelStyles(disc, { width: discDiameter, height: discDiameter });
  return button;
}

// Returns whether the label had a free position.
function appendLabel(view, occupied, { lines, className, anchor, radius }) {
  const width = Math.max(...lines.map((line) => textMeasurer.measureText(line).width)) + LABEL_PADDING;
  const height = LABEL_LINE_HEIGHT * lines.length;
  const box = placeLabel({ anchor, radius, width, height }, { left: 0, top: 0, right: view.width, bottom: view.height }, occupied);
  if (!box) return false;
  const label = appendElement(view.markers, "span", { className: `map-label ${className}`, textContent: lines.join("\n") });
  setPixelStyles(label, { left: box.left, top: box.top, width });
  const end = clampPoint(anchor, box);
  appendSvgElement(view.symbols, "line", { class: className === "ranks" ? className : "", x1: anchor.x, y1: anchor.y, x2: end.x, y2: end.y });
  return true;
}

function wrapRanks(pins, prefix = "") {
  const ranks = pins.map(({ group }) => `#${group.rank}`);
  const lineCount = Math.ceil(ranks.length / RANKS_PER_LINE);
  return Array.from({ length: lineCount }, (_, index) => prefix + ranks.slice(index * RANKS_PER_LINE, (index + 1) * RANKS_PER_LINE).join(" "));
}

// The ranks with a warning have their own lines, so that it cannot be read as applying to the others.
function formatRankLines(pins) {
  return [...wrapRanks(pins.filter(({ group }) => !hasWarning(group))), ...wrapRanks(pins.filter(({ group }) => hasWarning(group)), "may be old: ")];
}

const truncateLabel = (text) => truncateText(text.replace(/\s+/g, " "), MAX_LABEL_LENGTH);

function getMapPlaces() {
  const { base, places } = report.map;
  const toPlace = ({ coordinates, status, name }) => ({ ...projectCoordinates(coordinates), className: status.replace(" ", "-"), name });
  const allPlaces = [...(base ? [{ coordinates: base, status: "base", name: "Base" }] : []), ...(places ?? [])].map(toPlace);
  return Object.keys(PLACE_SYMBOLS).flatMap((className) => allPlaces.filter((place) => place.className === className));
}

// The bar is 1, 2 or 5 times a power of ten metres long, and at most a quarter of the view's width. Returns its box.
function drawScaleBar(view) {
  const metresPerPixel = report.map.metresPerUnit / view.scale;
  const maxMetres = (metresPerPixel * view.width) / 4;
  const magnitude = 10 ** Math.floor(Math.log10(maxMetres));
  const metres = [5, 2, 1].map((multiple) => multiple * magnitude).find((length) => length <= maxMetres);
  setPixelStyles(view.scaleBar, { width: metres / metresPerPixel });
  view.scaleBar.textContent = metres >= 1000 ? `${metres / 1000} km` : `${metres} m`;
  // The projection has no single scale far from the frame, or across a continent.
  view.scaleBar.hidden = maxMetres > 500_000 || !overlapsAny(getVisibleBox(view), [getFrameBox()]);
  return { left: 0, top: view.height - 30, right: 10 + Math.max(metres / metresPerPixel, 50), bottom: view.height };
}

// Draws `pins`, and labels those of `labelledGroups` with their ranks.
// Returns the visible clusters, and the pins and places whose labels had no free position.
function drawMapView(view, pins, labelledGroups, reservedBoxes = []) {
  const visibleBox = getVisibleBox(view);
  const viewBox = [visibleBox.left, visibleBox.top, view.width / view.scale, view.height / view.scale].join(" ");
  if (view.basemap.getAttribute("viewBox") !== viewBox) view.basemap.setAttribute("viewBox", viewBox);
  view.markers.replaceChildren();
  view.symbols.replaceChildren();
  const northArrowBox = createBox({ x: view.width, y: 0 }, 56, 76);
  const occupied = { texts: [drawScaleBar(view), northArrowBox, ...reservedBoxes], graphics: [] };

  const clusters = clusterPins(pins.filter((pin) => containsPoint(visibleBox, pin)), view.spacing / view.scale);
  for (const cluster of clusters) {
    cluster.point = toViewPoint(view, cluster);
    cluster.diameter = cluster.pins.length > 1 ? CLUSTER_DIAMETER : DOT_DIAMETER;
    cluster.button = appendCluster(view, cluster);
    occupied.graphics.push(createBox(cluster.point, cluster.diameter));
  }
  const places = getMapPlaces().filter((place) => containsPoint(visibleBox, place));
  for (const place of places) {
    place.point = toViewPoint(view, place);
    appendSvgElement(view.symbols, "path", { class: place.className, d: `M${place.point.x} ${place.point.y}${PLACE_SYMBOLS[place.className]}` });
    occupied.graphics.push(createBox(place.point, PLACE_DIAMETER));
  }

  const unlabelledPins = [];
  const labelledRanks = new Set(labelledGroups.map((group) => group.rank));
  for (const { point, diameter, button, pins: members } of clusters) {
    const rankedPins = members.filter((pin) => labelledRanks.has(pin.group.rank));
    button.classList.toggle("ranked", rankedPins.length > 0);
    const label = { lines: formatRankLines(rankedPins), className: "ranks", anchor: point, radius: diameter / 2 };
    if (rankedPins.length && !appendLabel(view, occupied, label)) unlabelledPins.push(...rankedPins);
  }
  const unlabelledPlaces = [];
  for (const [index, place] of places.filter(({ name }) => name).entries()) {
    const label = { lines: [truncateLabel(place.name)], className: place.className, anchor: place.point, radius: PLACE_DIAMETER / 2 };
    if (index >= MAX_PLACE_LABELS || !appendLabel(view, occupied, label)) unlabelledPlaces.push(place);
  }
  return { clusters, unlabelledPins, unlabelledPlaces };
}
