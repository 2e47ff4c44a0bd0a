// The Marks dialog: import, the disagreements to settle, the list of marks, and the confirmation of "Clear all".

const MAX_LISTED_DISAGREEMENTS = 50;
const STORAGE_DEBOUNCE_MILLISECONDS = 50;

const formatLabel = (label) => (label ? "yes" : "no");
const formatAnswer = ([name, label]) => `${formatConceptName(name)}: ${formatLabel(label)}`;

function appendDisputedPhoto(parent, photo, conceptNames) {
  const element = appendElement(parent, "div", { className: "disputed-photo" });
  const name = shortenPath(photo.name ?? photo.path) || "a post";
  if (photo.image) appendThumbnail(element, photo.image, { alt: name });
  else appendElement(element, "div", { className: "muted", textContent: photo.text ?? "This page has no image of this photo." });
  appendElement(element, "div", { className: "name", textContent: name, title: photo.path ?? "" });
  for (const answer of getAnswers(photo).filter(([conceptName]) => conceptNames.includes(conceptName))) {
    appendElement(element, "div", { textContent: `${formatAnswer(answer)} (${isolateText(answer[2] ?? "you")})` });
  }
}

function appendSettleControls(parent, photos, conceptName) {
  const controls = appendElement(parent, "div", { className: "settle-controls" });
  appendElement(controls, "span", { className: "question", textContent: formatQuestion(conceptName) });
  for (const label of [1, 0]) {
    const answer = [conceptName, label];
    const button = appendElement(controls, "button", { textContent: label ? "Yes" : "No" });
    button.dataset.answer = `${conceptName}=${label}`;
    // An answer that contradicts no other would settle nothing.
    button.disabled = photos.flatMap(getAnswers).every((other) => isConsistent([answer, other]));
    // The second click of a double click would land on the next disagreement.
    button.onclick = ({ detail }) => detail < 2 && editAnnotations(() => settleDisagreement(photos, answer));
  }
}

// The disagreement of `firstPhoto`, if there is one, is listed first.
function renderDisagreements(firstPhoto) {
  const firstCopies = firstPhoto ? getCopies(firstPhoto) : [];
  const isFirst = ({ photos }) => firstCopies.some((copy) => copy.id === photos[0].id);
  const disagreements = listDisagreements().sort((left, right) => isFirst(right) - isFirst(left));
  getElement("disagreements").hidden = !disagreements.length;
  getElement("disagreement-count").textContent = joinNonEmpty(
    `${formatCount(disagreements.length, "disagreement")} to settle`,
    disagreements.length > MAX_LISTED_DISAGREEMENTS && `(showing ${MAX_LISTED_DISAGREEMENTS} at a time)`,
  );
  getElement("disagreement-list").replaceChildren();
  for (const { photos, conceptNames } of disagreements.slice(0, MAX_LISTED_DISAGREEMENTS)) {
    const item = appendElement(getElement("disagreement-list"), "li");
    for (const photo of photos) appendDisputedPhoto(item, photo, conceptNames);
    const questions = appendElement(item, "div", { className: "settle-questions" });
    for (const conceptName of conceptNames) appendSettleControls(questions, photos, conceptName);
  }
}

let settlingPhoto;

function renderAnnotationList() {
  if (!getElement("annotations").open) return;
  renderDisagreements(settlingPhoto);
  const table = getElement("annotation-list");
  table.replaceChildren();
  for (const { path, labels } of annotations.values()) {
    const row = appendElement(table, "tr");
    appendElement(row, "td", { textContent: path || "a post" });
    appendElement(row, "td", { textContent: labels.map(formatAnswer).join(", ") });
  }
}

function openMarksDialog(photo) {
  settlingPhoto = photo;
  getElement("annotations").showModal();
  renderAnnotationList();
  getElement("annotations").scrollTop = 0;
}

function updateMarkControls() {
  const disagreementCount = listDisagreements().length;
  getElement("disagreement-badge").textContent = disagreementCount || "";
  getElement("show-annotations").title = disagreementCount ? `${formatCount(disagreementCount, "disagreement")} to settle` : "";
  getElement("undo-marks").disabled = !undoStack.length;
}

// A card shows a disagreement on any concept, since the reviewer may never open the concept that it concerns.
function updateDisagreementNotice({ photo, figure }) {
  const conceptNames = getDisputedConcepts(photo);
  let notice = figure.querySelector(".disagreement");
  if (!conceptNames.length) {
    notice?.remove();
    return;
  }
  if (!notice) {
    notice = Object.assign(document.createElement("button"), { className: "disagreement", onclick: () => openMarksDialog(photo) });
    figure.querySelector(".label-controls").before(notice);
  }
  notice.textContent = `Marks disagree on ${conceptNames.map(formatConceptName).join(" and ")}. Settle…`;
}

// The buttons delete only the photos that were counted, even if another tab marks more in the meantime.
function confirmClear(event) {
  event.stopPropagation(); // A click that reaches the document would take the focus from Cancel.
  accessStorage(loadAnnotations);
  const allIds = [...annotations.keys()];
  const pageIds = allIds.filter((id) => photosById.has(id));
  const pageCount = pageIds.flatMap((id) => getAnswers({ id })).length;
  const otherCount = countLabels() - pageCount;
  getElement("clear-counts").textContent =
    `This browser keeps ${formatCount(pageCount, "mark")} of photos on this page, and ${formatCount(otherCount, "mark")} of other pages.`;
  getElement("clear-page").textContent = `Delete this page's ${formatNumber(pageCount)}`;
  getElement("clear-page").hidden = !pageCount || !otherCount;
  getElement("clear-everything").textContent = `Delete all ${formatNumber(pageCount + otherCount)}`;
  for (const [buttonId, ids] of [["clear-page", pageIds], ["clear-everything", allIds]]) {
    getElement(buttonId).onclick = ({ detail }) => {
      if (detail > 1) return; // The second click of a double click on "Clear all".
      getElement("clear-confirmation").close();
      getElement("import-status").textContent = "";
      editAnnotations(() => clearAnnotations(ids));
    };
  }
  getElement("clear-confirmation").showModal();
}

async function handleImport({ target }) {
  const summaries = [];
  for (const file of [...target.files]) summaries.push(await importAnnotationFile(file));
  target.value = "";
  editAnnotations(() => (getElement("import-status").textContent = summaries.join("\n")));
  getElement("annotations").scrollTop = 0;
}

// An import in another tab raises one event per photo.
let storageTimer;
function handleStorageChange({ key }) {
  if (key && !key.startsWith(ANNOTATION_KEY_PREFIX)) return;
  clearTimeout(storageTimer);
  storageTimer = setTimeout(() => editAnnotations(restoreAnnotations), STORAGE_DEBOUNCE_MILLISECONDS);
}

getElement("show-annotations").onclick = () => openMarksDialog();
getElement("import").onchange = handleImport;
getElement("clear").onclick = confirmClear;
getElement("undo-marks").onclick = () => {
  getElement("import-status").textContent = "";
  editAnnotations(undoLastChange);
};
addEventListener("storage", handleStorageChange);
// A page that returns from the back-forward cache has missed its storage events.
addEventListener("pageshow", (event) => event.persisted && handleStorageChange(event));
