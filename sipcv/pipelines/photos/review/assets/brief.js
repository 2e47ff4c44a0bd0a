// The brief's statements about photos. Each count names its unit (files or distinct photos) and its scope.

const MAX_BRIEF_PHOTOS = 8;
const MAX_BRIEF_WARNING_PHOTOS = 4;
const MAX_BRIEF_WARNING_NAMES = 12;
const MAX_BRIEF_CONFIRMED_NAMES = 40;
const MAX_BRIEF_FAILURES = 6;
const MAX_BRIEF_NOTE_LENGTH = 1000;
const MAX_BRIEF_FIELD_LENGTH = 300;

// In order of priority.
const FINDING_STATUSES = {
  confirmed: "Confirmed by a person",
  disputed: "Reviewers disagree",
  flagged: "Model only, not checked",
};

const formatField = (text) => truncateText(text, MAX_BRIEF_FIELD_LENGTH);
const formatPhotoCount = (count) => formatCount(count, report.brief.hasGroups ? "distinct photo" : report.brief.rowNoun);
const formatRowCount = (count) => formatCount(count, report.brief.rowNoun);
const formatTimeRange = (times) => [...new Set(times)].map(formatTime).join(" to ");

// Joins the first `maxCount` items, and counts the remainder of `totalCount`.
function formatList(items, maxCount, totalCount = items.length) {
  const listedItems = items.slice(0, maxCount);
  const omittedCount = totalCount - listedItems.length;
  return listedItems.join("; ") + (omittedCount > 0 ? `; and ${formatNumber(omittedCount)} more` : "");
}

function appendParagraphs(parent, ...texts) {
  for (const textContent of texts.filter(Boolean)) appendElement(parent, "p", { textContent });
}

// The marks of all members count, including those without a thumbnail.
function getFindingStatus(record, group) {
  const photos = record.ids.filter((id) => annotations.has(id)).map((id) => photosById.get(id) ?? { id });
  const labels = photos.map(getLabel);
  if (photos.some(isPhotoDisputed) || (labels.includes(0) && labels.includes(1))) return "disputed";
  if (labels.includes(1)) return "confirmed";
  if (labels.includes(0)) return "rejected";
  return group.rank && isFlagged(group.photos[0]) ? "flagged" : undefined;
}

// Returns { record, group, status } for each flagged or marked group: first by rank, then those without a rank.
function listFindings(groups) {
  const groupsByIndex = new Map(groups.map((group) => [group.photos[0].provenanceIndex, group]));
  const findings = report.brief.groups.map((record, index) => {
    const provenance = record.provenance ?? report.provenance.groups[index];
    const group = groupsByIndex.get(index) ?? { count: record.count ?? record.ids.length, photos: [], provenance };
    return { record, group, status: getFindingStatus(record, group) };
  });
  const getRank = ({ group }) => group.rank ?? groups.length + 1;
  return findings.filter(({ status }) => status).sort((first, second) => getRank(first) - getRank(second));
}

// Findings that may not be current have their own section.
function partitionFindings(findings) {
  const sorted = Object.keys(FINDING_STATUSES).flatMap((status) => findings.filter((finding) => finding.status === status));
  return { current: sorted.filter(({ group }) => !hasWarning(group)), suspect: sorted.filter(({ group }) => hasWarning(group)) };
}

// Returns the ranked groups that the brief prints with a thumbnail.
function selectBriefGroups(groups) {
  const { current, suspect } = partitionFindings(listFindings(groups));
  const findings = [...current.slice(0, MAX_BRIEF_PHOTOS), ...suspect.slice(0, MAX_BRIEF_WARNING_PHOTOS)];
  return findings.map(({ group }) => group).filter((group) => group.rank);
}

// Returns the paths of the confirmed photos that match no group of this page's data.
function listUnmatchedConfirmations() {
  const knownIds = new Set(report.brief.groups.flatMap((record) => record.ids));
  return [...annotations].filter(([id]) => !knownIds.has(id) && getLabel({ id }) === 1).map(([, { path }]) => path);
}

function formatDetail(detail, noun, formatValue) {
  if (!detail) return undefined;
  const text = formatList(detail.values.map(formatValue), detail.values.length, detail.count);
  return detail.count > 1 ? `Copies differ in ${noun}: ${text}` : text;
}

function listPlaceAndTime({ record, group }) {
  const duplicateTime = group.provenance?.time;
  return [
    formatDetail(record.places, "place", formatField),
    formatDetail(record.positions, "position", formatPosition) ?? "no position in the table",
    formatDetail(record.times, "time", formatTime) ?? (duplicateTime ? formatTime(duplicateTime) : "time unknown"),
  ];
}

function formatNote(note) {
  const omittedCount = [...note].length - MAX_BRIEF_NOTE_LENGTH;
  return `“${truncateText(note, MAX_BRIEF_NOTE_LENGTH)}”${omittedCount > 0 ? ` [${formatCount(omittedCount, "more character")} in the table]` : ""}`;
}

// Returns the photo that was confirmed, or else the best one. It is undefined if no member has a card.
function selectFindingPhoto({ record, group }) {
  const photos = group.photos.length ? group.photos : record.ids.map((id) => photosById.get(id)).filter(Boolean);
  return photos.find((photo) => getLabel(photo) === 1) ?? photos[0];
}

const formatRank = ({ rank }) => (rank ? `#${rank}` : "Below the page's ranks:");

function formatFindingName(finding) {
  const photo = selectFindingPhoto(finding);
  const name = photo?.name ?? finding.record.name;
  const copyCount = finding.group.count - 1;
  return joinNonEmpty(name ? formatPath(name) : "a post", photo?.videoViews && `(${formatVideoCaption(photo)})`, copyCount > 0 && `and ${formatCount(copyCount, "copy", "copies")}`);
}

function renderBriefPhotos(container, findings) {
  container.replaceChildren();
  for (const finding of findings) {
    const { record, group, status } = finding;
    const figure = appendElement(container, "div");
    const image = selectFindingPhoto(finding)?.image;
    if (image) appendThumbnail(figure, image, { alt: "" });
    else appendElement(figure, "span", { textContent: "No thumbnail" });
    const caption = appendElement(figure, "div");
    appendElement(caption, "b", { textContent: `${formatRank(group)} ${FINDING_STATUSES[status]}` });
    const provenanceText = formatProvenance(group, { includeAge: true });
    if (provenanceText) appendElement(caption, "p", { textContent: provenanceText, className: "provenance" });
    appendParagraphs(caption, ...listPlaceAndTime(finding), formatDetail(record.notes, "note", formatNote), formatFindingName(finding));
  }
}

function formatFindingLine(finding) {
  const { record, group, status } = finding;
  return [
    `${formatRank(group)} ${FINDING_STATUSES[status]}`,
    formatFindingName(finding),
    formatWarningBadge(group),
    ...listPlaceAndTime(finding),
    formatDetail(record.notes, "note", formatNote),
  ].filter(Boolean).join(" · ");
}

function formatOmittedFindings(findings) {
  const counts = Object.keys(FINDING_STATUSES).map((status) => [status, findings.filter((finding) => finding.status === status).length]);
  const breakdown = counts.filter(([, count]) => count).map(([status, count]) => `${formatNumber(count)} ${status === "flagged" ? "flagged but unchecked" : status}`);
  return findings.length && `Not listed here: ${formatPhotoCount(findings.length)} (${breakdown.join(", ")}).`;
}

function renderBriefFindings(findings) {
  renderBriefPhotos(getElement("brief-photos"), findings.slice(0, MAX_BRIEF_PHOTOS));
  const remaining = findings.slice(MAX_BRIEF_PHOTOS);
  const listed = remaining.filter(({ status }) => status !== "flagged").slice(0, MAX_BRIEF_CONFIRMED_NAMES);
  const unmatchedPaths = listUnmatchedConfirmations().map((path) => (path ? formatPath(path) : "a post"));
  getElement("brief-photo-list").replaceChildren();
  appendParagraphs(
    getElement("brief-photo-list"),
    ...listed.map(formatFindingLine),
    formatOmittedFindings(remaining.slice(listed.length)),
    unmatchedPaths.length &&
      `Also confirmed, but not found in this page's data, so possibly from another event and not counted above: ` +
        `${formatCount(unmatchedPaths.length, "file")} (${formatList(unmatchedPaths, MAX_BRIEF_CONFIRMED_NAMES)}).`,
  );
}

function renderBriefWarnings(findings) {
  const listedCount = MAX_BRIEF_WARNING_PHOTOS + MAX_BRIEF_WARNING_NAMES;
  getElement("brief-warnings").hidden = !findings.length;
  getElement("brief-warning-title").textContent = `May not be current: ${formatPhotoCount(findings.length)} among this page's findings. Verify before acting.`;
  renderBriefPhotos(getElement("brief-warning-photos"), findings.slice(0, MAX_BRIEF_WARNING_PHOTOS));
  getElement("brief-warning-list").replaceChildren();
  appendParagraphs(
    getElement("brief-warning-list"),
    ...findings.slice(MAX_BRIEF_WARNING_PHOTOS, listedCount).map(formatFindingLine),
    formatOmittedFindings(findings.slice(listedCount)),
  );
}

// The counts are those of each slider step, followed by that of the initial threshold.
function getFlaggedGroupCount({ threshold, initialThreshold, flaggedGroupCounts }) {
  return flaggedGroupCounts.at(threshold === initialThreshold ? -1 : Math.round(threshold * 100));
}

function renderBriefHeader(groups, findings) {
  const { timeRange, datedCount, hasGroups } = report.brief;
  const countFindings = (status) => findings.filter((finding) => finding.status === status).length;
  const formatBothCounts = (rowCount, groupCount) => joinNonEmpty(formatRowCount(rowCount), hasGroups && `(${formatPhotoCount(groupCount)})`);
  getElement("brief-title").textContent = `Brief: ${formatField(formatConceptName(activeConcept.name))} in ${formatField(report.title)}`;
  getElement("brief-period").textContent = joinNonEmpty(
    `Page made ${formatTime(report.createdAt)}.`,
    timeRange.length && `Dated ${formatTimeRange(timeRange)}, going by ${formatNumber(datedCount)} of the table's ${formatRowCount(report.scoredCount)}.`,
    report.firstSeenRange.length && `First scored ${formatTimeRange(report.firstSeenRange.map((time) => `${time.slice(0, "YYYY-MM-DD hh:mm".length)}Z`))}.`,
  );
  getElement("brief-counts").textContent = joinNonEmpty(
    `The whole table has scores for ${formatBothCounts(report.scoredCount, report.distinctCount)}.`,
    `Of those, the model flagged ${formatBothCounts(activeConcept.flaggedCount, getFlaggedGroupCount(activeConcept))},`,
    `at a score of ${Number(activeConcept.threshold.toPrecision(4))} or more.`,
    `The review page ranks ${formatPhotoCount(groups.length)} for this concept.`,
    `Marks in this browser confirm ${formatPhotoCount(countFindings("confirmed"))} of the table and reject ${formatNumber(countFindings("rejected"))}.`,
    countFindings("disputed") && `Reviewers disagree on ${formatNumber(countFindings("disputed"))} more.`,
  );
  getElement("brief-provenance").textContent = formatProvenanceSummary();
}

function renderBriefOmissions(groups) {
  const failedCount = report.failedCount + (report.excludedCounts?.failed ?? 0);
  const failures = report.failedFiles.slice(0, MAX_BRIEF_FAILURES).map(([path, reason]) => `${formatPath(path)} (${formatField(reason)})`);
  const unrankedCount = report.distinctCount - groups.length;
  const otherConcepts = report.concepts.filter((concept) => concept !== activeConcept).map(({ name }) => formatField(formatConceptName(name)));
  getElement("brief-failures").replaceChildren();
  appendParagraphs(
    getElement("brief-failures"),
    "The model misses some photos, so a low score rules nothing out. A place without a photo may be flooded too.",
    otherConcepts.length && `Findings and marks for other concepts: ${otherConcepts.join("; ")}.`,
    unrankedCount > 0 && `${formatPhotoCount(unrankedCount)} of the table below the page's ranks, unless a person marked them. Those have no pin on the map.`,
    report.excludedCounts?.scored && `${formatRowCount(report.excludedCounts.scored)} that were scored but left out of the table, with their places and notes.`,
    failedCount &&
      `${formatRowCount(failedCount)} that could not be scored, and may show a flood` +
        (failures.length ? `: ${formatList(failures, MAX_BRIEF_FAILURES, failedCount)}.` : "."),
    report.skippedCount && `${formatCount(report.skippedCount, "file")} skipped without scoring, such as non-image files or videos.`,
    ...listRoadOmissions(),
  );
}

function renderBrief(groups) {
  const findings = listFindings(groups);
  const { current, suspect } = partitionFindings(findings);
  renderBriefHeader(groups, findings);
  renderBriefFindings(current);
  renderBriefWarnings(suspect);
  renderBriefOmissions(groups);
  if (!getElement("brief-places").hasChildNodes()) renderBriefRoads(getElement("brief-places"));
}
