// A card is a group, the photo that represents it, and its <figure> element. The detail view is also a card.

const POSITIVE_HEAT_RGB = [255, 50, 10];
const NEGATIVE_HEAT_RGB = [20, 110, 255];
const MAX_HEAT_ALPHA = 190;
const CHANGED_FILE_NOTE = "as it is now: it may have changed since it was scored";

// Returns the latest first-seen time of the previously opened version of this page. A reload does not change it.
function updateVisitHistory() {
  const key = `sipcv seen\n${report.tablePath}`;
  const latestFirstSeen = report.firstSeenRange.at(-1) ?? "";
  let visits = accessStorage((storage) => JSON.parse(storage.getItem(key))) ?? [report.previousFirstSeen, latestFirstSeen];
  if (latestFirstSeen > visits[1]) visits = [visits[1], latestFirstSeen];
  accessStorage((storage) => storage.setItem(key, JSON.stringify(visits)));
  return visits[0];
}

const newPhotoCutoff = updateVisitHistory();
const isNew = (group) => group.photos.some((photo) => photo.firstSeen > newPhotoCutoff);

// Expands a derived concept into the trained concepts that it depends on.
function getTrainedConcepts(conceptName) {
  const names = new Set([conceptName]);
  for (const concept of report.concepts.toReversed()) {
    if (!concept.isDerived || !names.has(concept.name)) continue;
    names.delete(concept.name);
    for (const operand of concept.rule.operands) names.add(operand);
  }
  return [...names];
}

const decodeHeatMap = (base64) => Int8Array.from(atob(base64), (character) => character.charCodeAt(0));

// The heat map of a derived concept is the mean of those of its trained concepts.
function drawHeatMap({ photo, figure }) {
  const canvas = figure.querySelector("canvas");
  canvas.hidden = !(getElement("heat").checked && photo.heat);
  if (canvas.hidden || canvas.dataset.drawn) return;
  canvas.dataset.drawn = "true";
  [canvas.width, canvas.height] = photo.heatSize;
  const heatMaps = getTrainedConcepts(activeConcept.name).map((name) => decodeHeatMap(photo.heat[name]));
  const pixels = new ImageData(canvas.width, canvas.height);
  for (let index = 0; index < canvas.width * canvas.height; index++) {
    const value = heatMaps.reduce((sum, heatMap) => sum + heatMap[index], 0) / heatMaps.length / 127;
    const rgb = value > 0 ? POSITIVE_HEAT_RGB : NEGATIVE_HEAT_RGB;
    pixels.data.set([...rgb, MAX_HEAT_ALPHA * Math.abs(value)], 4 * index);
  }
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

function createCard(group, photo = group.photos[0]) {
  const figure = getElement("card").content.firstElementChild.cloneNode(true);
  const setText = (selector, text) => (figure.querySelector(selector).textContent = text);
  if (!photo.image) {
    const reason = photo.scores ? "The file could not be found as it was scored." : "Marked earlier, and not among these photos.";
    const placeholder = photo.isPending ? "The thumbnail is being rendered. Reload the page in a moment." : reason;
    setText(".image p", photo.name ? placeholder : photo.text);
  }
  setText(".rank", joinNonEmpty(group.rank && `#${group.rank}`, isNew(group) && newPhotoCutoff && "new"));
  setText(".name", shortenPath(photo.name));
  figure.querySelector(".name").title = photo.name;
  setText(".location", formatLocationAndTime(photo));
  appendMapLink(figure.querySelector(".location"), group);
  setText(".warning", formatWarningBadge(group));
  setText(".provenance", formatProvenance(group));
  figure.classList.toggle("has-warning", hasWarning(group));
  setText(".text", photo.name ? (photo.text ?? "") : "");
  setText(".question", formatQuestion(activeConcept.name));
  const badges = [
    formatVideoCaption(photo),
    group.count > 1 && `+${formatCount(group.count - 1, "copy", "copies")}`,
  ];
  setText(".badges", badges.filter(Boolean).join(", "));
  for (const button of figure.querySelectorAll("button")) button.disabled = !photo.id;
  return { group, photo, figure };
}

function loadCardImages(card) {
  const image = card.figure.querySelector("img");
  if (card.photo.image && !image.hasAttribute("src")) showThumbnail(image, card.photo.image);
  drawHeatMap(card);
}

const getCardLabel = ({ group, photo }) => (photo === group.photos[0] ? getGroupLabel(group) : getLabel(photo));

function updateCard(card) {
  const { photo, figure } = card;
  const flagText = isFlagged(photo) ? "flagged" : "not flagged";
  const scoreText = photo.scores ? `${photo.scores[activeConcept.name].toFixed(2)} · ${flagText}` : "";
  const scoreElement = figure.querySelector(".score");
  if (scoreElement.textContent !== scoreText) scoreElement.textContent = scoreText;
  const label = getCardLabel(card);
  figure.classList.toggle("flagged", isFlagged(photo));
  figure.classList.toggle("positive", label === 1);
  figure.classList.toggle("negative", label === 0);
  updateDisagreementNotice(card);
}

function appendDuplicates(filmstrip, { group, photo }, onSelect) {
  for (const duplicate of group.photos.length > 1 ? group.photos : []) {
    const className = duplicate === photo ? "selected" : "";
    const button = appendElement(filmstrip, "button", { title: duplicate.name, onclick: () => onSelect(duplicate), className });
    const image = appendElement(button, "img", { alt: shortenPath(duplicate.name) });
    if (duplicate.image) showThumbnail(image, duplicate.image);
    button.append(joinNonEmpty(duplicate.scores[activeConcept.name].toFixed(2), ["no", "yes"][getLabel(duplicate)]));
  }
  const omittedCount = group.count - group.photos.length;
  if (omittedCount > 0) appendElement(filmstrip, "span", { textContent: `and ${omittedCount} more` });
}

function createDetailCard(group, photo, onSelectDuplicate) {
  const card = createCard(group, photo);
  const caption = card.figure.querySelector("figcaption");
  loadCardImages(card);
  const panels = Object.assign(document.createElement("div"), { className: "panels" });
  panels.append(card.figure.querySelector(".image"));
  card.figure.prepend(panels);
  card.figure.append(caption.querySelector(".label-controls"));
  card.figure.querySelector(".name").textContent = photo.name;
  if (photo.url) {
    const textContent = `${photo.inZip ? "Open its zip file" : "Open the file"} (${CHANGED_FILE_NOTE})`;
    appendElement(caption, "a", { href: photo.url, target: "_blank", textContent });
  }
  const filmstrip = appendElement(caption, "div", { className: "filmstrip" });
  appendDuplicates(filmstrip, card, onSelectDuplicate);
  appendVideoIntervals(filmstrip, photo);
  appendEarlierCopy(panels, group);
  return card;
}
