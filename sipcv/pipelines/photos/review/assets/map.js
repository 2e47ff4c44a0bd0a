// The map on screen, with its notes and list of a cluster's photos, and the printed map.

const TOUCH_SPACING = 44;
const CLUSTER_PAGE_SIZE = 50;
const MAX_NOTE_ITEMS = 5;
const PRINTED_MAP_WIDTH = 680;
const PRINTED_MAP_HEIGHT = 320;
const MIN_CLOSE_UP_MAGNIFICATION = 3;
const CAPTION_BOX = { left: 0, top: 0, right: 220, bottom: 16 };

const screenView = report.map && createMapView(getElement("map-viewport"));
const printedViews = [];
// `pins` has every located group, and `shownPins` those that pass the filter.
let mapContent = { groups: [], shownGroups: [], briefGroups: [], pins: [], shownPins: [] };
let highlightedGroup = null;
let listedGroups = new Set();
let listLength = CLUSTER_PAGE_SIZE;
let isScreenMapStale = false;

const getGroupCoordinates = (group) => group.photos.find(({ coordinates }) => coordinates)?.coordinates;
const isInFrame = (pin) => containsPoint(getFrameBox(), pin);

function createPins(groups) {
  return groups.filter(getGroupCoordinates).map((group) => ({ ...projectCoordinates(getGroupCoordinates(group)), group, state: getPinState(group) }));
}

function formatNoteItems(items, maxCount = MAX_NOTE_ITEMS) {
  const suffix = items.length > maxCount ? `, and ${formatNumber(items.length - maxCount)} more` : "";
  return items.slice(0, maxCount).join(", ") + suffix;
}

function formatPinPosition({ group }) {
  const [longitude, latitude] = getGroupCoordinates(group);
  return `#${group.rank} (${latitude.toFixed(5)}, ${longitude.toFixed(5)})`;
}

// Accounts for the groups, roads and labels that a view does not show.
function formatMapNote(groups, pins, { unlabelledPins, unlabelledPlaces }) {
  const outsidePins = pins.filter((pin) => !isInFrame(pin));
  const omittedLineCount = report.map.roadPaths.reduce((sum, path) => sum + path.omittedCount, 0);
  const placeNames = unlabelledPlaces.map(({ name }) => truncateLabel(name));
  return joinNonEmpty(
    `On the map: ${formatNumber(pins.length - outsidePins.length)} of ${formatCount(groups.length, "distinct photo")} on this page.`,
    groups.length > pins.length && `No position: ${formatNumber(groups.length - pins.length)}.`,
    outsidePins.length && `Far outside the map: ${formatNoteItems(outsidePins.map(formatPinPosition))}.`,
    unlabelledPins.length && `No room to label ${formatNoteItems(unlabelledPins.map(formatPinPosition), Infinity)}.`,
    placeNames.length && `No room for ${formatCount(placeNames.length, "place name")}: ${formatNoteItems(placeNames)}.`,
    omittedLineCount && `Not drawn: the ${formatCount(omittedLineCount, "road line")} farthest from the photos and places.`,
  );
}

function selectMapGroup(group) {
  highlightedGroup = group;
  document.activeElement.blur(); // The shortcuts apply to the card from now on.
  drawScreenMap();
  mapContent.onSelect(group);
}

function drawClusterList() {
  const stateOrder = Object.keys(PIN_STATES);
  const pins = mapContent.shownPins.filter((pin) => listedGroups.has(pin.group));
  const getPriority = (pin) => (pin.group === highlightedGroup ? -1 : stateOrder.indexOf(pin.state));
  const list = getElement("cluster-list");
  getElement("cluster").hidden = !pins.length;
  getElement("cluster-title").textContent = pins.length ? formatCluster(pins) : "";
  getElement("cluster-zoom").onclick = () => fitPins(pins, MIN_METRES_PER_PIXEL);
  list.replaceChildren();
  for (const pin of pins.toSorted((first, second) => getPriority(first) - getPriority(second)).slice(0, listLength)) {
    const button = appendElement(list, "button", { onclick: () => selectMapGroup(pin.group), ariaCurrent: pin.group === highlightedGroup });
    if (pin.group.photos[0].image) appendThumbnail(button, pin.group.photos[0].image, { loading: "lazy", alt: "" });
    appendElement(button, "i", { className: pin.state });
    button.append(formatPin(pin));
  }
  if (pins.length > listLength) appendElement(list, "button", { textContent: `Show more (${formatNumber(pins.length - listLength)} left)`, onclick: extendClusterList });
}

function extendClusterList() {
  listLength += CLUSTER_PAGE_SIZE;
  drawClusterList();
  getElement("cluster-list").children[listLength - CLUSTER_PAGE_SIZE].focus();
}

function listPins(pins) {
  listedGroups = new Set(pins.map((pin) => pin.group));
  listLength = CLUSTER_PAGE_SIZE;
  drawClusterList();
  getElement("cluster-list").scrollTop = 0;
}

function openCluster({ pins }) {
  if (pins.length === 1) {
    listPins([]);
    selectMapGroup(pins[0].group);
    return;
  }
  listPins(pins);
  getElement("cluster-list").firstChild.focus();
}

// Returns the visible clusters.
function drawScreenMap() {
  isScreenMapStale = false;
  if (!screenView.width) return [];
  const { groups, shownGroups, shownPins, briefGroups } = mapContent;
  if (screenView.markers.contains(document.activeElement)) screenView.element.focus({ preventScroll: true });
  const layout = drawMapView(screenView, shownPins, highlightedGroup ? [highlightedGroup, ...briefGroups] : briefGroups);
  for (const cluster of layout.clusters) {
    cluster.button.onclick = () => openCluster(cluster);
    cluster.button.ariaCurrent = cluster.pins.some((pin) => pin.group === highlightedGroup);
  }
  const outOfViewCount = shownPins.filter((pin) => isInFrame(pin) && !containsPoint(getVisibleBox(screenView), pin)).length;
  getElement("map-note").textContent = joinNonEmpty(
    formatMapNote(shownGroups, shownPins, layout),
    outOfViewCount && `Outside this view: ${formatNumber(outOfViewCount)}.`,
    groups.length > shownGroups.length && `Hidden by the filter: ${formatNumber(groups.length - shownGroups.length)}.`,
  );
  return layout.clusters;
}

// Limits the view to the frame and the pins. Several calls in one animation frame cause one redraw.
function setScreenView({ centre, scale }) {
  const { right, bottom } = getFrameBox();
  const extent = computeBoundingBox([{ x: 0, y: 0 }, { x: right, y: bottom }, ...mapContent.pins]);
  screenView.scale = clamp(scale, computeFit(screenView, extent).scale / 2, report.map.metresPerUnit / MIN_METRES_PER_PIXEL);
  screenView.centre = clampPoint(centre, extent);
  if (!isScreenMapStale) requestAnimationFrame(() => isScreenMapStale && drawScreenMap());
  isScreenMapStale = true;
}

function fitPins(pins, minMetresPerPixel) {
  if (pins.length) setScreenView(computeFit(screenView, computeBoundingBox(pins), FIT_MARGIN, minMetresPerPixel));
}

// Centres the group's pin, and zooms in until it is separate or the view shows single streets.
function showGroupOnMap(group) {
  getElement("toggle-map").setAttribute("aria-expanded", true);
  resizeScreenView(); // A collapsed map has no size.
  const [pin] = createPins([group]);
  const distances = mapContent.shownPins.filter((other) => other.group !== group).map((other) => computeDistance(pin, other));
  const separatingScale = (1.1 * screenView.spacing) / Math.min(...distances);
  const scale = Math.max(screenView.scale, Math.min(separatingScale, report.map.metresPerUnit / MIN_FIT_METRES_PER_PIXEL));
  getElement("detail").close();
  highlightedGroup = group;
  setScreenView({ centre: pin, scale });
  const cluster = drawScreenMap().find(({ pins }) => pins.some((member) => member.group === group));
  listPins(cluster?.pins ?? []);
  getElement("map").scrollIntoView({ block: "nearest" });
  (cluster?.button ?? screenView.element).focus({ preventScroll: true });
}

function appendMapLink(parent, group) {
  if (!report.map || !group.rank || !getGroupCoordinates(group)) return;
  appendElement(parent, "button", { className: "map-link", textContent: "Show on map" }).onclick = (event) => {
    event.stopPropagation(); // A click on the card would scroll back to it.
    showGroupOnMap(group);
  };
}

// A printed view has a fixed size, so that its layout does not depend on the window.
function preparePrintedView(index, width, caption) {
  if (!printedViews[index]) {
    printedViews[index] = createMapView(appendElement(getElement("printed-maps"), "div", { className: "map-view" }));
    appendElement(printedViews[index].element, "span", { className: "map-caption", textContent: caption });
  }
  const view = Object.assign(printedViews[index], { width, height: PRINTED_MAP_HEIGHT });
  setPixelStyles(view.element, { width, height: PRINTED_MAP_HEIGHT });
  return view;
}

// Like the brief, it ignores the filter. It adds a close-up if the brief's photos occupy a small part of the frame.
function drawPrintedMap() {
  const { groups, pins, briefGroups } = mapContent;
  const briefPins = createPins(briefGroups).filter(isInFrame);
  const closeUp = preparePrintedView(1, PRINTED_MAP_WIDTH / 2, "Dashed box: only the brief's photos");
  Object.assign(closeUp, computeFit(closeUp, computeBoundingBox(briefPins), 2 * FIT_MARGIN));
  const fullScale = computeFrameFit({ width: PRINTED_MAP_WIDTH, height: PRINTED_MAP_HEIGHT }).scale;
  const hasCloseUp = briefPins.length > 0 && closeUp.scale > MIN_CLOSE_UP_MAGNIFICATION * fullScale;
  const overview = preparePrintedView(0, hasCloseUp ? PRINTED_MAP_WIDTH / 2 : PRINTED_MAP_WIDTH, "Whole area");
  Object.assign(overview, computeFrameFit(overview));
  overview.element.style.order = -1;
  closeUp.element.hidden = !hasCloseUp;

  const layout = drawMapView(overview, pins.filter(isInFrame), hasCloseUp ? [] : briefGroups, [CAPTION_BOX]);
  if (hasCloseUp) {
    layout.unlabelledPins = drawMapView(closeUp, briefPins, briefGroups, [CAPTION_BOX]).unlabelledPins;
    // The box is never smaller than a cluster, which would hide it.
    const toOverviewPixels = (pixels) => Math.max((pixels * overview.scale) / closeUp.scale, CLUSTER_DIAMETER + 12);
    const { left, top, right, bottom } = createBox(toViewPoint(overview, closeUp.centre), toOverviewPixels(closeUp.width), toOverviewPixels(closeUp.height));
    setPixelStyles(appendElement(overview.markers, "span", { className: "close-up-box" }), { left, top, width: right - left, height: bottom - top });
  }
  getElement("printed-map-note").textContent = formatMapNote(groups, pins, layout);
}

// `shownGroups` pass the filter, `briefGroups` are labelled with their ranks, and onSelect(group) selects a card.
function drawMap({ groups, shownGroups, briefGroups, onSelect }) {
  if (!report.map) return;
  const pins = createPins(groups);
  const shownGroupSet = new Set(shownGroups);
  const shownPins = pins.filter((pin) => shownGroupSet.has(pin.group));
  mapContent = { groups, shownGroups: groups.filter((group) => shownGroupSet.has(group)), briefGroups, pins, shownPins, onSelect };
  if (!groups.includes(highlightedGroup)) highlightedGroup = null;
  drawScreenMap();
  drawClusterList();
  drawPrintedMap();
}

// The view keeps its centre and the fraction of the frame that it shows.
function resizeScreenView() {
  const { clientWidth: width, clientHeight: height } = screenView.element;
  if (!width) return; // It is collapsed, or hidden in print.
  const previousFit = screenView.width && computeFrameFit(screenView);
  const isTouchScreen = matchMedia("(any-pointer: coarse), (max-width: 700px)").matches;
  Object.assign(screenView, { width, height, spacing: isTouchScreen ? TOUCH_SPACING : CLUSTER_DIAMETER + 4 });
  const fit = computeFrameFit(screenView);
  Object.assign(screenView, previousFit ? { scale: (screenView.scale * fit.scale) / previousFit.scale } : fit);
  drawScreenMap();
}

if (report.map) {
  resizeScreenView();
  new ResizeObserver(resizeScreenView).observe(screenView.element);
  getElement("zoom-photos").onclick = () => fitPins(mapContent.shownPins.filter(isInFrame));
  getElement("cluster-close").onclick = () => listPins([]);
}
