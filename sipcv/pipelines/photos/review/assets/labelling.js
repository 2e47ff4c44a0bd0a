// Labelling a card, and undoing it.

// Maps a step of `undoStack` to the { photo, concept } that the reviewer labelled.
const undoTargets = new WeakMap();

// Removing the label of a group's first photo also removes those of its duplicates.
function setCardLabel(card, label) {
  const photos = label === undefined && card.photo === card.group.photos[0] ? card.group.photos : [card.photo];
  const previousStep = undoStack.at(-1);
  const removedConcepts = setLabels(photos.map((photo) => [photo, activeConcept.name, label]));
  const step = undoStack.at(-1);
  if (step === previousStep) {
    showMessage(card.photo.id ? "" : "A photo whose file was not found cannot be marked.");
    return;
  }
  undoTargets.set(step, { photo: card.photo, concept: activeConcept });
  const removedNames = [...new Set(removedConcepts)].map(formatConceptName).join(" and ");
  showMessage(removedNames && `Your earlier answer on ${removedNames} contradicted this one, and is removed. Z undoes it.`);
  updateCardsAndHeader(cards.filter(({ group }) => group.photos.some((photo) => step.has(photo.id))));
  scheduleOverviewUpdate();
}

function handleLabelClick(card, event) {
  const label = Number(event.target.dataset.label);
  if (Number.isNaN(label) || event.detail > 1) return;
  setCardLabel(card, getCardLabel(card) === label ? undefined : label);
}

// Returns to the photo and the concept of the undone label, so that the next label replaces it.
function undoAndShowPhoto() {
  const target = undoTargets.get(undoStack.at(-1));
  showMessage("");
  editAnnotations(undoLastChange);
  if (!target) return;
  if (target.concept !== activeConcept) activateConcept(target.concept);
  showPhoto(target.photo);
}
