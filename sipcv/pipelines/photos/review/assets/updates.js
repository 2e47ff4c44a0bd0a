// The count of new photos, and the notice that a newer page exists.

const POLL_INTERVAL_MILLISECONDS = 2000;
const MISSING_IMAGE_POLL_INTERVAL_MILLISECONDS = 15000;

// Counts every photo that arrived since the previous visit, including those that have no card under this concept.
function formatArrivals(groups) {
  if (!newPhotoCutoff) return "";
  const newCount = report.arrivalCounts.reduce((sum, [time, count]) => (time > newPhotoCutoff ? sum + count : sum), 0);
  const shownPhotos = groups.flatMap((group) => group.photos).filter((photo) => photo.firstSeen > newPhotoCutoff);
  const shownCount = new Set(shownPhotos.map((photo) => photo.id)).size;
  const omittedCount = newCount - shownCount;
  if (omittedCount <= 0) return newCount ? `${formatCount(newCount, "new photo")}.` : "";
  const hasOmittedCopies = report.excludedCounts?.scored || groups.some((group) => group.count > group.photos.length);
  return (
    `${formatCount(newCount, "new photo")}: ${formatNumber(shownCount)} shown, ` +
    `${formatNumber(omittedCount)} ranked too low to be shown${hasOmittedCopies ? ", or omitted as copies" : ""}.`
  );
}

// Resolves to the number that the dimensions of the version image encode (see version_image.py), or to undefined.
function loadVersionNumber() {
  const pageName = location.pathname.split("/").at(-1);
  const image = new Image();
  return new Promise((resolve) => {
    image.onload = () => resolve((image.naturalHeight - 1) * report.version.side + image.naturalWidth - 1);
    image.onerror = () => resolve(undefined);
    image.src = `./.${pageName}${report.version.suffix}?${Date.now()}`; // The query bypasses the image cache.
  });
}

// Versions are times that wrap around. An image that is older than this page decodes to a time in the future.
function isNewerVersion(otherNumber) {
  const { number, side, maxLead } = report.version;
  const period = side ** 2;
  const difference = (otherNumber - (number % period) + period) % period;
  return difference > 0 && number + difference <= Date.now() / 1000 + maxLead;
}

async function pollVersion(hasLoadedImage = false) {
  const number = await loadVersionNumber();
  const hasImage = number !== undefined;
  if (hasImage && isNewerVersion(number)) {
    getElement("newer-page-warning").hidden = isStorageAvailable;
    getElement("newer-page").hidden = false;
    return;
  }
  const interval = hasImage || hasLoadedImage ? POLL_INTERVAL_MILLISECONDS : MISSING_IMAGE_POLL_INTERVAL_MILLISECONDS;
  setTimeout(pollVersion, interval, hasImage || hasLoadedImage);
}

getElement("reload").onclick = () => location.reload();
if (location.protocol === "file:") setTimeout(pollVersion, POLL_INTERVAL_MILLISECONDS);
