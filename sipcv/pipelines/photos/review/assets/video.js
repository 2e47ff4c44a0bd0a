// Videos, which have a still, a heat map and intervals ("moments") for each concept.

const formatTimestamp = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
const formatInterval = ({ start, end }) => `${formatTimestamp(start)} to ${formatTimestamp(end)}`;

// Sets the image, heat maps, time and intervals of every video to those of the concept.
function applyVideoViews(concept) {
  for (const photo of report.photos) {
    if (!photo.videoViews) continue;
    const view = photo.videoViews[concept.name];
    Object.assign(photo, view, photo.stills[view.stillIndex]);
    if (view.sourceConcept !== concept.name) photo.heat = undefined;
  }
}

// Returns "" for a photo, and for a video that has no still.
function formatVideoCaption({ videoViews, seconds, intervals, sourceConcept }) {
  if (!videoViews) return "";
  const source = sourceConcept ? formatConceptName(sourceConcept) : "the table's sort concept";
  const parts = [
    `video at ${formatTimestamp(seconds)}`,
    intervals.length && formatCount(intervals.length, "moment"),
    sourceConcept !== activeConcept.name && `chosen for ${source}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function appendIntervalLink(parent, photo, interval, className = "") {
  return appendElement(parent, "a", { href: `${photo.url}#t=${interval.start}`, target: "_blank", className });
}

// The best intervals have thumbnails in the filmstrip. A note after it links to the others.
function appendVideoIntervals(filmstrip, photo) {
  if (!photo.videoViews) return;
  const intervals = photo.intervals.toSorted((first, second) => first.start - second.start);
  for (const interval of intervals.filter(({ image }) => image)) {
    const isBest = interval === photo.intervals[0] && intervals.length > 1;
    const link = appendIntervalLink(filmstrip, photo, interval, isBest ? "interval best" : "interval");
    appendThumbnail(link, interval.image, { alt: "" });
    link.append(formatInterval(interval) + (isBest ? ", best" : ""));
  }
  const note = Object.assign(document.createElement("p"), { className: "video-note muted" });
  if (photo.sourceConcept !== activeConcept.name) {
    note.append(`The frame scores for ${formatConceptName(activeConcept.name)} are unavailable; run sipcv score again. `);
  }
  const omittedIntervals = intervals.filter(({ image }) => !image);
  if (omittedIntervals.length) note.append(`Not shown: ${omittedIntervals.length} of ${formatCount(intervals.length, "moment")}, at`);
  omittedIntervals.forEach((interval, index) => {
    note.append(index ? ", " : " ");
    appendIntervalLink(note, photo, interval).textContent = formatInterval(interval);
  });
  if (note.textContent) filmstrip.after(note);
}
