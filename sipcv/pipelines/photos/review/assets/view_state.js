// The state of the view, which survives a reload of this tab. The page may have been rewritten in the meantime, so the
// state refers to concepts by name and to photos by content, never by index.

const VIEW_STATE_KEY = `sipcv view\n${report.tablePath}`;

const getPhotoReference = ({ id, name }) => ({ id, name });

// Identical files share an id, so the name distinguishes them. A photo without an id has only its name.
function findPhoto({ id, name }) {
  const candidates = [...report.photos, ...absentPhotosById.values()].filter((photo) => photo.id === id);
  return candidates.find((photo) => photo.name === name) ?? (id && candidates[0]);
}

// Returns null at the start of the ranking, so that a reload shows the arrivals that rank first.
function getPosition() {
  const isEnlarged = isDetailViewOpen();
  if (!cards.length || (!isEnlarged && selectedIndex === 0 && scrollY === 0)) return null;
  const selectedCard = cards[selectedIndex];
  const card = isEnlarged || isInViewport(selectedCard) || scrollY === 0 ? selectedCard : (cards.find(isInViewport) ?? selectedCard);
  const photo = isEnlarged ? detailCard.photo : card.photo;
  return { photo: getPhotoReference(photo), isEnlarged, top: card.figure.getBoundingClientRect().top };
}

function saveViewState() {
  const state = {
    conceptName: activeConcept.name,
    filterName: getElement("filter").value,
    thresholdSteps: report.concepts.map(({ name, thresholdStep }) => [name, thresholdStep]),
    hasHeatMap: getElement("heat").checked,
    position: getPosition(),
  };
  try {
    sessionStorage.setItem(VIEW_STATE_KEY, JSON.stringify(state));
  } catch {
    // Storage is disabled or full, so a reload shows the default view.
  }
}

function loadViewState() {
  try {
    return JSON.parse(sessionStorage.getItem(VIEW_STATE_KEY)) ?? {};
  } catch {
    return {};
  }
}

function restorePosition({ photo: reference, isEnlarged, top }) {
  const photo = findPhoto(reference);
  if (!photo) {
    showMessage(`The photo that you were viewing, ${shortenPath(reference.name)}, is no longer on this page.`);
    return;
  }
  showPhoto(photo, { enlarge: isEnlarged });
  const { figure } = cards[selectedIndex];
  const restoreOffset = () => scrollBy(0, figure.getBoundingClientRect().top - top);
  restoreOffset();
  // A card has an estimated height until it is first rendered.
  requestAnimationFrame(() => setTimeout(restoreOffset));
}

// A threshold that the reviewer has not moved follows the page.
function restoreViewState() {
  const { conceptName, filterName, thresholdSteps, hasHeatMap, position } = loadViewState();
  const stepsByName = new Map(thresholdSteps);
  for (const concept of report.concepts) {
    if (stepsByName.get(concept.name) != null) setThresholdStep(concept, stepsByName.get(concept.name));
  }
  if ([...getElement("filter").options].some((option) => option.value === filterName)) getElement("filter").value = filterName;
  setHeatMapVisibility(Boolean(hasHeatMap) && !getElement("heat").disabled);
  activateConcept(report.concepts.find(({ name }) => name === conceptName) ?? activeConcept);
  if (position) restorePosition(position);
}

addEventListener("pagehide", saveViewState);
// A phone may discard a background tab without a pagehide event.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) saveViewState();
});
