// Warnings, at a fixed position on the screen.

const STORAGE_WARNING = "This browser does not keep marks: export them before you leave.";

// An empty `text` removes the message, as does a click on it.
function showMessage(text) {
  getElement("message").textContent = text;
}

function warnIfStorageIsUnavailable() {
  const text = getElement("message").textContent;
  if (isStorageAvailable || !annotations.size || text.includes(STORAGE_WARNING)) return;
  showMessage(joinNonEmpty(text, STORAGE_WARNING));
}

// A modal dialog covers everything outside itself, so the message moves into it.
function moveMessageToTopLayer() {
  const parent = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;
  parent.append(getElement("message"));
}

new MutationObserver(moveMessageToTopLayer).observe(document.body, { subtree: true, attributeFilter: ["open"] });
getElement("message").onclick = () => showMessage("");
