// The keyboard shortcuts.

// A shortcut acts only on a visible card. If the selected card is outside the viewport, it selects a visible one instead.
function applyToSelectedCard(action) {
  if (isDetailViewOpen()) action(detailCard);
  else if (!cards.length) return;
  else if (isInViewport(cards[selectedIndex])) action(cards[selectedIndex]);
  else selectCard(cards.some(isInViewport) ? cards.findIndex(isInViewport) : selectedIndex);
}

function setLabelAndAdvance(card, label) {
  setCardLabel(card, label);
  moveSelection(1);
}

const countGridColumns = () => getComputedStyle(getElement("grid")).gridTemplateColumns.split(" ").length;

const SHORTCUTS = new Map(Object.entries({
  y: () => applyToSelectedCard((card) => setLabelAndAdvance(card, 1)),
  n: () => applyToSelectedCard((card) => setLabelAndAdvance(card, 0)),
  u: () => applyToSelectedCard((card) => setCardLabel(card, undefined)),
  z: undoAndShowPhoto,
  h: () => getElement("heat").click(),
  c: activateNextConcept,
  enter: () => applyToSelectedCard(toggleDetailView),
  arrowright: () => applyToSelectedCard(() => moveSelection(1)),
  arrowleft: () => applyToSelectedCard(() => moveSelection(-1)),
  arrowdown: () => applyToSelectedCard(() => moveSelection(countGridColumns())),
  arrowup: () => applyToSelectedCard(() => moveSelection(-countGridColumns())),
}));

// Whether the focused control has a native action for this key.
function isNativeKey(control, key) {
  if (key.startsWith("arrow")) return control.matches("select, [type=range]");
  return control.matches(key === "enter" ? "button, a, summary, select" : "select");
}

function handleKeyDown(event) {
  const key = event.key.toLowerCase();
  const isArrow = key.startsWith("arrow");
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier || isNativeKey(event.target, key) || !SHORTCUTS.has(key) || document.querySelector("dialog[open]:not(#detail)")) return;
  event.preventDefault();
  if (isArrow && !isDetailViewOpen()) document.activeElement.blur();
  if (isArrow || !event.repeat) SHORTCUTS.get(key)();
}

document.addEventListener("keydown", handleKeyDown);
// A control loses focus after a mouse click, so that the shortcuts apply to the cards again.
document.addEventListener("click", (event) => {
  if (event.detail && !event.target.matches("select, option")) document.activeElement.blur();
});
