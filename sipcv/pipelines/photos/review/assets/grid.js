// The grid of cards: its filter, its selection, and the loading of its images.

const CARD_IMAGE_HEIGHT_RATIO = 3 / 4; // As in review.css.
const CARD_BATCH_SIZE = 100;
const CARD_BATCH_DELAY_MILLISECONDS = 150;

let cards = [];
let cardBatchTimer = null;
let selectedIndex = 0;

// Thumbnails and heat maps are loaded only when their cards approach the viewport, so that a long page opens quickly.
const cardsByFigure = new WeakMap();
const cardsNearViewport = new Set();
const lazyLoadObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      const card = cardsByFigure.get(target);
      if (isIntersecting) {
        cardsNearViewport.add(card);
        loadCardImages(card);
      } else {
        cardsNearViewport.delete(card);
      }
    }
  },
  { rootMargin: "1000px" },
);

// Photos are compared by identity, so a labelled photo that is not on this page also has a single object.
const absentPhotosById = new Map();

function getAnnotatedPhoto(id, path) {
  if (photosById.has(id)) return photosById.get(id);
  if (!absentPhotosById.has(id)) absentPhotosById.set(id, { id, path, name: path || "a post" });
  return absentPhotosById.get(id);
}

// Returns a group for each labelled photo that is not in the active concept's ranking, or not on this page at all.
function getUnrankedLabelledGroups() {
  const rankedIds = new Set(activeGroups.flatMap((group) => group.photos.map((photo) => photo.id)));
  const photos = [...annotations].map(([id, { path }]) => getAnnotatedPhoto(id, path));
  return photos.filter((photo) => !rankedIds.has(photo.id) && isLabelled(photo)).map(createSingleGroup);
}

const GROUP_FILTERS = {
  all: () => true,
  flagged: (group) => isFlagged(group.photos[0]),
  new: isNew,
  unmarked: (group) => !group.photos.some(isLabelled),
  marked: (group) => group.photos.some(isLabelled),
  old: isOld,
  "earlier copy": hasEarlierCopy,
  "not searched": isUnsearched,
  "no warning": (group) => !hasWarning(group) && !isUnsearched(group),
};

// The filter is applied only when it or the concept changes, so that a card does not disappear when it is labelled.
// The group of `includedPhoto` gets a card whether or not it passes the filter.
function rebuildGrid(includedPhoto) {
  const filterName = getElement("filter").value;
  const groups = activeGroups.filter((group) => GROUP_FILTERS[filterName](group) || group.photos.includes(includedPhoto));
  if (filterName === "marked") groups.push(...getUnrankedLabelledGroups());
  if (includedPhoto && !groups.some((group) => group.photos.includes(includedPhoto))) groups.push(createSingleGroup(includedPhoto));
  lazyLoadObserver.disconnect();
  cardsNearViewport.clear();
  cards = groups.map((group) => createCard(group));
  for (const card of cards) {
    card.figure.addEventListener("click", (event) => handleGridCardClick(card, event));
    cardsByFigure.set(card.figure, card);
    lazyLoadObserver.observe(card.figure);
  }
  getElement("grid").replaceChildren();
  attachCardsInBatches();
  getElement("empty").hidden = cards.length > 0;
  updateView();
  selectCard(0, { scroll: false });
  scrollTo(0, 0);
}

// Attaches the first `count` cards, unless they already are.
function attachCards(count) {
  const grid = getElement("grid");
  grid.append(...cards.slice(grid.childElementCount, count).map((card) => card.figure));
}

// The layout of thousands of cards takes seconds, so the page handles input between batches.
function attachCardsInBatches() {
  const grid = getElement("grid");
  clearTimeout(cardBatchTimer);
  attachCards(grid.childElementCount + CARD_BATCH_SIZE);
  if (grid.childElementCount < cards.length) cardBatchTimer = setTimeout(attachCardsInBatches, CARD_BATCH_DELAY_MILLISECONDS);
}

function handleGridCardClick(card, event) {
  if (event.detail > 1) return; // The second click of a double click.
  // Scrolling would move another card's button under the pointer.
  selectCard(cards.indexOf(card), { scroll: false });
  if (event.target.closest(".image")) openDetailView(card.group);
  else handleLabelClick(card, event);
}

function selectCard(index, { scroll = true } = {}) {
  if (!cards.length) return;
  cards[selectedIndex]?.figure.classList.remove("current");
  selectedIndex = clamp(index, 0, cards.length - 1);
  attachCards(selectedIndex + CARD_BATCH_SIZE);
  const { figure, group } = cards[selectedIndex];
  figure.classList.add("current");
  if (scroll) figure.scrollIntoView({ block: "nearest" });
  if (isDetailViewOpen()) openDetailView(group);
}

// At either end of the grid nothing changes, so an enlarged duplicate is not replaced by its group's first photo.
function moveSelection(offset) {
  const index = clamp(selectedIndex + offset, 0, cards.length - 1);
  if (index !== selectedIndex) selectCard(index);
}

function selectGroup(group) {
  if (!cards.some((card) => card.group === group)) {
    getElement("filter").value = "all";
    rebuildGrid();
  }
  selectCard(cards.findIndex((card) => card.group === group));
}

const findCardIndex = (photo) => cards.findIndex((card) => card.group.photos.includes(photo));

// Makes `photo` the target of the next shortcut. A duplicate is visible only in the detail view, which then opens.
function showPhoto(photo, { enlarge = false } = {}) {
  if (findCardIndex(photo) < 0) rebuildGrid(photo);
  selectCard(findCardIndex(photo));
  const card = cards[selectedIndex];
  if (enlarge || isDetailViewOpen() || photo !== card.photo) openDetailView(card.group, photo);
}

// Whether the centre of the card's image is visible: below the header, and above the buttons at the bottom of a phone.
function isInViewport({ figure }) {
  const { top, width } = figure.getBoundingClientRect();
  const centreY = top + (width * CARD_IMAGE_HEIGHT_RATIO) / 2;
  const header = document.querySelector("header").getBoundingClientRect();
  const actions = document.querySelector(".actions").getBoundingClientRect();
  const bottom = actions.bottom > innerHeight - 1 ? actions.top : innerHeight;
  return centreY > Math.max(header.bottom, 0) && centreY < bottom;
}
