// The detail view: a dialog with one enlarged card.

let detailCard = null;

const isDetailViewOpen = () => getElement("detail").open;

// The page cannot read a file's bytes, so it cannot tell whether the file is still the photo that was scored.
// The file therefore appears only on request, beside the embedded thumbnail and never instead of it.
function appendCurrentFile({ photo, figure }) {
  const panel = appendElement(figure.querySelector(".panels"), "div", { className: "panel current-file" });
  const image = appendElement(panel, "img", { alt: "", src: photo.url });
  const caption = appendElement(panel, "span", { textContent: "The file now on disk. The score and your mark are for the left image." });
  image.onerror = () => {
    image.remove();
    caption.textContent = "The file is missing, or this browser cannot show it.";
  };
}

function openDetailView(group, photo = group.photos[0]) {
  const card = createDetailCard(group, photo, (duplicate) => openDetailView(group, duplicate));
  const hasImageFile = Boolean(photo.url) && !photo.inZip && photo.seconds == null;
  detailCard = card;
  card.figure.addEventListener("click", (event) => handleLabelClick(card, event));
  updateCard(card);
  getElement("show-file").disabled = !hasImageFile;
  if (hasImageFile && getElement("show-file").checked) appendCurrentFile(card);
  getElement("detail-card").replaceChildren(card.figure);
  if (!isDetailViewOpen()) getElement("detail").showModal();
  getElement("detail-card").focus();
  card.figure.querySelector(".filmstrip .selected")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function toggleDetailView(card) {
  if (isDetailViewOpen()) getElement("detail").close();
  else openDetailView(card.group);
}

getElement("show-file").onchange = () => openDetailView(detailCard.group, detailCard.photo);
getElement("previous").onclick = () => moveSelection(-1);
getElement("next").onclick = () => moveSelection(1);
