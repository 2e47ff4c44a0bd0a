// Warnings that a group may not be current: an old capture time, or an earlier copy in the index.

const DAYS_PER_YEAR = 365.25;
const MAX_REASON_LENGTH = 300;

const isOld = (group) => Boolean(group.provenance?.isOld);
const hasEarlierCopy = (group) => Boolean(group.provenance?.earlierCopy);
const isUnsearched = (group) => Boolean(group.provenance?.searchFailure);
const hasWarning = (group) => isOld(group) || hasEarlierCopy(group);

function formatAge(days) {
  return days < 2 * DAYS_PER_YEAR ? formatCount(days, "day") : formatCount(Math.floor(days / DAYS_PER_YEAR), "year");
}

function formatWarningBadge(group) {
  const labels = [isOld(group) && "old", hasEarlierCopy(group) && "has earlier copy", isUnsearched(group) && "not searched"];
  return labels.filter(Boolean).join(", ");
}

// The evidence is that of the whole group, so it may come from a duplicate of the photo that is shown.
function formatProvenance(group, { includeAge = false } = {}) {
  const { time, ageDays, earlierCopy, searchFailure, hasLaterCopy } = group.provenance ?? {};
  const dateText = time ? `dated ${formatTime(time)}` : "dated before the --since of its run";
  const copyDateText = earlierCopy?.time ? `dated ${formatTime(earlierCopy.time)}` : "undated";
  return joinNonEmpty(
    isOld(group) && `Old: ${group.count > 1 ? "it or a duplicate is " : ""}${dateText}.`,
    includeAge && report.provenance.isSinceInferred && ageDays && `Dated ${formatAge(ageDays)} before this page was made.`,
    earlierCopy && `Earlier copy in the index: ${formatPath(earlierCopy.path)} (${copyDateText}).`,
    searchFailure && `Not searched in the index: ${truncateText(searchFailure, MAX_REASON_LENGTH)}.`,
    hasLaterCopy && "The index has a copy with a later date.",
  );
}

function formatProvenanceSummary() {
  const { since, isSinceInferred, hasStoredFlags, hasIndex, groupCount, oldCount, undatedCount, copyCount, unsearchedCount } = report.provenance;
  const limitText = formatTime(since) + (isSinceInferred ? ", the default of --since" : "") + (hasStoredFlags ? ", or marked in the table" : "");
  return joinNonEmpty(
    `Of ${formatCount(groupCount, "distinct photo")} on the review page (all concepts),`,
    `${formatCount(oldCount, "is", "are")} old (dated before ${limitText}),`,
    `and ${formatCount(undatedCount, "has", "have")} no capture time.`,
    hasIndex && `${formatCount(copyCount, "has", "have")} an earlier copy in the index, and ${formatNumber(unsearchedCount)} could not be searched.`,
  );
}

// Shows the indexed photo beside the enlarged one.
function appendEarlierCopy(panels, group) {
  if (!hasEarlierCopy(group)) return;
  const { path, image, url, isPending } = group.provenance.earlierCopy;
  const panel = appendElement(panels, "div", { className: "panel earlier-copy" });
  const placeholder = isPending ? "The thumbnail is being rendered." : "The file cannot be read as it was indexed.";
  if (image) appendThumbnail(panel, image, { alt: "The earlier copy" });
  else appendElement(panel, "p", { textContent: placeholder });
  const caption = appendElement(panel, "span", { textContent: `Earlier copy: ${path} ` });
  if (url) appendElement(caption, "a", { href: url, target: "_blank", textContent: "Open the file as it is now" });
}
