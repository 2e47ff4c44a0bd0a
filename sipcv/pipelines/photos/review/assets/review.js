// The controls, the header, and the start of the page.

const OVERVIEW_DELAY_MILLISECONDS = 200;

let activeGroups = [];
let overviewTimer = null;

function formatSummary() {
  const { flaggedCount, name } = activeConcept;
  return (
    `${formatNumber(flaggedCount)} of ${formatCount(report.scoredCount, "photo")} flagged as ${formatConceptName(name)}` +
    (report.scoredCount > report.distinctCount ? ", counting copies" : "") +
    ` · cards marked: ${countGroupsWithLabel(activeGroups, 1)} yes, ${countGroupsWithLabel(activeGroups, 0)} no` +
    (isStorageAvailable ? "" : ` · ${STORAGE_WARNING}`)
  );
}

// The map and the brief take time in proportion to the number of photos.
function updateOverview() {
  clearTimeout(overviewTimer);
  document.body.removeAttribute("aria-busy");
  const shownGroups = cards.map((card) => card.group);
  drawMap({ groups: activeGroups, shownGroups, briefGroups: selectBriefGroups(activeGroups), onSelect: selectGroup });
  renderBrief(activeGroups);
}

// A run of key presses updates the overview once, after the last.
function scheduleOverviewUpdate() {
  clearTimeout(overviewTimer);
  document.body.setAttribute("aria-busy", "true");
  overviewTimer = setTimeout(updateOverview, OVERVIEW_DELAY_MILLISECONDS);
}

function updateView() {
  updateCardsAndHeader(cards);
  updateOverview();
}

function updateCardsAndHeader(changedCards) {
  changedCards.forEach(updateCard);
  if (isDetailViewOpen()) updateCard(detailCard);
  getElement("threshold-value").textContent = activeConcept.threshold.toFixed(2);
  getElement("summary").textContent = formatSummary();
  getElement("export").textContent = `Export ${formatCount(countLabels(), "mark")}`;
  getElement("export").disabled = !annotations.size;
  getElement("clear").disabled = !annotations.size;
  getElement("undo").disabled = !undoStack.length;
  updateMarkControls();
  warnIfStorageIsUnavailable();
}

function formatNotes() {
  const { excludedCounts, scoredCount, distinctCount } = report;
  return joinNonEmpty(
    excludedCounts &&
      `This table is a selection: it leaves out ${formatCount(excludedCounts.scored, "scored photo")},` +
        ` and ${formatCount(excludedCounts.failed, "file")} that could not be scored.`,
    activeGroups.length < distinctCount &&
      `Showing the best ${formatNumber(activeGroups.length)} of ${formatNumber(distinctCount)} distinct photos; sipcv report --top shows more.`,
    scoredCount > distinctCount &&
      `${formatCount(scoredCount - distinctCount, "near-duplicate is", "near-duplicates are")} folded; enlarge a card to see them.`,
    formatProvenanceSummary(),
    report.heatMapNote,
    `To learn from your marks, export them and run: ${report.trainingCommand}`,
  );
}

function setThresholdStep(concept, step) {
  concept.thresholdStep = step;
  concept.threshold = step / 100;
  concept.flaggedCount = concept.flaggedCountByStep[step];
}

function setHeatMapVisibility(isVisible) {
  for (const id of ["heat", "detail-heat"]) getElement(id).checked = isVisible;
  for (const legend of document.querySelectorAll(".heat-legend")) legend.hidden = !isVisible;
  cardsNearViewport.forEach(loadCardImages);
  if (isDetailViewOpen()) drawHeatMap(detailCard);
}

function syncThresholdSlider() {
  getElement("threshold").value = Math.round(activeConcept.threshold * 100);
}

// An open detail view stays on its photo.
function activateConcept(concept) {
  const detailPhoto = isDetailViewOpen() ? detailCard.photo : undefined;
  activeConcept = concept;
  activeGroups = getGroups(concept);
  applyVideoViews(concept);
  getElement("arrivals").textContent = formatArrivals(activeGroups);
  syncThresholdSlider();
  const buttons = getElement("concepts").children;
  report.concepts.forEach((candidate, index) => buttons[index].setAttribute("aria-pressed", candidate === concept));
  getElement("notes").textContent = formatNotes();
  rebuildGrid(detailPhoto);
  if (detailPhoto) showPhoto(detailPhoto);
}

function activateNextConcept() {
  const index = (report.concepts.indexOf(activeConcept) + 1) % report.concepts.length;
  activateConcept(report.concepts[index]);
}

function editAnnotations(edit) {
  edit();
  updateView();
  renderAnnotationList();
}

function restoreAnnotations() {
  accessStorage((storage) => {
    loadAnnotations(storage);
    migrateLegacyAnnotations(storage);
  });
}

for (const concept of report.concepts) {
  appendElement(getElement("concepts"), "button", { textContent: formatConceptName(concept.name), onclick: () => activateConcept(concept) });
}
getElement("threshold").oninput = ({ target }) => {
  setThresholdStep(activeConcept, target.valueAsNumber);
  updateView();
};
getElement("threshold").onchange = () => {
  if (getElement("filter").value === "flagged") rebuildGrid();
};
getElement("filter").onchange = ({ target }) => {
  target.blur();
  rebuildGrid();
};
for (const id of ["heat", "detail-heat"]) getElement(id).onchange = ({ target }) => setHeatMapVisibility(target.checked);
getElement("export").onclick = exportAnnotations;
getElement("undo").onclick = undoAndShowPhoto;
getElement("print").onclick = () => print();
for (const toggle of document.querySelectorAll(".toggles button")) {
  toggle.onclick = () => toggle.setAttribute("aria-expanded", toggle.getAttribute("aria-expanded") === "false");
}
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("click", ({ detail, target }) => {
    if (detail < 2 && (target === dialog || target.matches(".close"))) dialog.close();
  });
}
addEventListener("beforeprint", updateOverview);
// On back navigation, a browser restores the values of controls but does not fire their events.
addEventListener("pageshow", syncThresholdSlider);

history.scrollRestoration = "manual";
restoreAnnotations();
relinkAnnotations();
restoreViewState();
