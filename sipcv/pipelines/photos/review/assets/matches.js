// The page of matched pairs. Only one page of pairs is in the DOM at a time.

const PAIRS_PER_PAGE = 50;

let selectedPairs = [];
let pageStart = 0;

function appendPhoto(parent, role, { photoIndex, fraction, outline }) {
  const photo = report.photos[photoIndex];
  const figure = getElement("photo-template").content.firstElementChild.cloneNode(true);
  const time = photo.time ? `taken ${formatTime(photo.time)}` : "no capture time";
  figure.querySelector(".name").textContent = photo.name;
  figure.querySelector(".time").textContent = `${role} · ${Math.round(100 * fraction)}% shared · ${time}`;
  if (photo.image) {
    showThumbnail(figure.querySelector("img"), photo.image);
    figure.querySelector("svg").setAttribute("viewBox", `0 0 ${photo.width} ${photo.height}`);
    const points = outline.map(([x, y]) => `${x * photo.width},${y * photo.height}`).join(" ");
    for (const polygon of figure.querySelectorAll("polygon")) polygon.setAttribute("points", points);
  } else {
    figure.querySelector("p").textContent = `Not shown: ${photo.error}.`;
  }
  parent.appendChild(figure);
}

function appendPair(parent, pair) {
  const article = appendElement(parent, "article", { className: "pair" });
  const heading = appendElement(article, "h2", { textContent: formatCount(pair.inlierCount, "matching point") });
  if (pair.isMirrored) appendElement(heading, "span", { className: "mirrored", textContent: "mirrored" });
  appendPhoto(article, "Query", pair.query);
  appendPhoto(article, "Indexed", pair.match);
}

function showPage(start) {
  const end = Math.min(start + PAIRS_PER_PAGE, selectedPairs.length);
  pageStart = start;
  getElement("pairs").replaceChildren();
  for (const pair of selectedPairs.slice(start, end)) appendPair(getElement("pairs"), pair);
  const range = `${formatNumber(start + 1)}–${formatNumber(end)} of ${formatNumber(selectedPairs.length)}`;
  getElement("page-range").textContent = end ? range : "No pairs";
  getElement("previous").disabled = start === 0;
  getElement("next").disabled = end === selectedPairs.length;
  getElement("next-at-end").hidden = end === selectedPairs.length;
  scrollTo(0, 0);
}

function selectPairs() {
  const normalise = (text) => text.normalize().toLowerCase();
  const text = normalise(getElement("name-filter").value.trim());
  const isSelected = report.photos.map((photo) => normalise(photo.name).includes(text));
  const direction = Number(getElement("order").value);
  selectedPairs = report.pairs.filter(({ query, match }) => isSelected[query.photoIndex] || isSelected[match.photoIndex]);
  selectedPairs.sort((first, second) => direction * (first.inlierCount - second.inlierCount));
  showPage(0);
}

function formatSummary() {
  const matchedCount = report.searchedCount - report.unmatched.count;
  const omittedCount = report.pairCount - report.pairs.length;
  return joinNonEmpty(
    `${formatNumber(matchedCount)} of ${formatCount(report.searchedCount, "searched photo")} had a match,`,
    `in ${formatCount(report.pairCount, "pair")}.`,
    omittedCount && `This page omits ${formatCount(omittedCount, "weaker pair")}; the table of matches has all of them.`,
    report.atLimitCount &&
      `${formatCount(report.atLimitCount, "photo")} reached the limit of ${formatCount(report.top, "match", "matches")} (--top), and may have more.`,
  );
}

getElement("summary").textContent = formatSummary();
getElement("name-filter").addEventListener("input", selectPairs);
getElement("order").addEventListener("change", selectPairs);
getElement("previous").addEventListener("click", () => showPage(pageStart - PAIRS_PER_PAGE));
for (const id of ["next", "next-at-end"]) getElement(id).addEventListener("click", () => showPage(pageStart + PAIRS_PER_PAGE));
selectPairs();
getElement("created-at").textContent = formatTime(report.createdAt);
