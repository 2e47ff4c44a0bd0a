// The brief's statements about roads, places and their sources. What a file does not record is stated as such.

const MAX_BRIEF_CUT_ROWS = 15;
const MAX_BRIEF_PLACES = 40;
const MAX_BRIEF_SOURCES = 20;

const roadSummary = report.map?.summary ?? { waterSources: [] };

const formatRoadName = ({ name, road }) => (name ? formatField(name) : `unnamed road ${formatField(road)}`);
const formatMetres = (metres) => `${formatNumber(Math.max(Math.round(metres), 1))} m`;
const formatSegmentCount = (count) => formatCount(count, "road segment");
const sumSegmentCounts = (cuts) => cuts.reduce((sum, cut) => sum + cut.segmentCount, 0);

function renderCutTable(parent, cuts) {
  const table = appendElement(parent, "table");
  const header = appendElement(appendElement(table, "thead"), "tr");
  for (const textContent of ["Road", "Blocked in total", "Longest part at", "Evidence", "Newest dated evidence"]) {
    appendElement(header, "th", { textContent });
  }
  const body = appendElement(table, "tbody");
  for (const cut of cuts) {
    const row = appendElement(body, "tr");
    const evidence = cut.evidence.split("\n").map(isolateText).join("\n");
    const cells = [formatRoadName(cut), formatMetres(cut.metres), formatPosition(cut.position), evidence, cut.time ? formatTime(cut.time) : "none recorded"];
    for (const textContent of cells) appendElement(row, "td", { textContent });
  }
}

function renderCutRoads(parent, { segmentCount, blockedCount, unknownCount, otherBlockedCount, cuts }) {
  appendElement(parent, "h2", { textContent: "Cut roads" });
  appendParagraphs(parent, joinNonEmpty(
    `Of ${formatSegmentCount(segmentCount)} for vehicles, ${formatCount(blockedCount, "is", "are")} blocked.`,
    `Another ${formatCount(unknownCount, "is", "are")} unknown: not seen or not settled, and not to be taken as open.`,
    cuts.length && "Roads with the same name and evidence share a row.",
    otherBlockedCount && `Also blocked, and not listed: ${formatCount(otherBlockedCount, "segment")} of paths and other ways not open to vehicles.`,
  ));
  const tabulatedCuts = cuts.slice(0, MAX_BRIEF_CUT_ROWS);
  if (tabulatedCuts.length) renderCutTable(parent, tabulatedCuts);
  const remainingCount = blockedCount - sumSegmentCounts(tabulatedCuts);
  const names = [...new Set(cuts.slice(MAX_BRIEF_CUT_ROWS).filter((cut) => cut.name).map(formatRoadName))];
  const nameText = names.length ? `, including parts of ${formatList(names, MAX_BRIEF_PLACES)}` : "";
  appendParagraphs(parent, remainingCount > 0 && `Blocked but not in this table: ${formatSegmentCount(remainingCount)}${nameText}.`);
}

function formatPlace({ name, position, population, reason }) {
  const details = [population != null && formatCount(population, "person", "people"), reason && formatField(reason)].filter(Boolean);
  return joinNonEmpty(name ? formatField(name) : `unnamed place at ${formatPosition(position)}`, details.length && `(${details.join(", ")})`);
}

const formatPlaceList = (places) => formatList(places.map(formatPlace), MAX_BRIEF_PLACES) || "none";

function formatPopulation(places, subject) {
  if (!places.length) return undefined;
  const counted = places.filter((place) => place.population != null);
  const uncounted = places.filter((place) => place.population == null).map((place) => ({ ...place, reason: "" }));
  if (!counted.length) return `${subject}: unknown, as the file has no figure for these places.`;
  const total = counted.reduce((sum, place) => sum + place.population, 0);
  return joinNonEmpty(
    `${subject}: ${formatNumber(total)} in the ${formatCount(counted.length, "place")} with a figure.`,
    counted.length > 1 && "A town and its suburbs are added as separate places.",
    uncounted.length && `No figure for ${formatCount(uncounted.length, "place")}: ${formatPlaceList(uncounted)}.`,
  );
}

function formatBestCut({ bestCuts, file }) {
  if (!bestCuts) return `The best cut to reopen is not recorded with ${formatField(file)}.`;
  if (!bestCuts.length) return "Best cut to reopen: none, as no single cut would reconnect a place.";
  const [cut] = bestCuts;
  const populationText = cut.population ? `, with ${formatCount(cut.population, "person", "people")} where there is a figure` : "";
  return joinNonEmpty(
    `Best cut to reopen: ${formatRoadName(cut)}, ${formatMetres(cut.metres)} at ${formatPosition(cut.position)}.`,
    `It would reconnect ${formatCount(cut.placeCount, "place")}${populationText}, provided that any unknown roads on the way are open.`,
  );
}

function renderAccess(parent, access) {
  const { "cut off": cutOff, uncertain, "no road": roadless } = access.placesByStatus;
  appendElement(parent, "h2", { textContent: "Access" });
  if (access.hasOtherVerdicts) {
    const textContent = `${formatField(access.file)} was computed from other road verdicts than those above. Run passability access again.`;
    appendElement(parent, "b", { textContent });
  }
  appendParagraphs(
    parent,
    joinNonEmpty(
      access.base
        ? `Base: ${formatPosition(access.base)}, for travel ${access.isOnFoot ? "on foot" : "by vehicle"}.`
        : `The base is not recorded in ${formatField(access.file)}.`,
      `Of ${formatCount(access.placeCount, "place")}, ${formatCount(cutOff.length, "is", "are")} cut off from it, ${formatNumber(uncertain.length)} uncertain,`,
      `${formatNumber(roadless.length)} without a road, and ${formatNumber(access.reachableCount)} reachable at the dates of the sources.`,
    ),
    `Cut off: ${formatPlaceList(cutOff)}.`,
    formatPopulation(cutOff, "Population cut off"),
    cutOff.length && formatBestCut(access),
    uncertain.length && `Uncertain, and possibly cut off, as no route is known to be open: ${formatPlaceList(uncertain)}.`,
    formatPopulation(uncertain, "Population with uncertain access"),
    roadless.length && `No usable road from the base even before the flood: ${formatPlaceList(roadless)}.`,
  );
}

function formatSources(sources) {
  const formatSource = ({ name, product, time }) =>
    `${formatField(name)} (${[product && formatField(product), time ? formatTime(time) : "no date"].filter(Boolean).join(", ")})`;
  return formatList(sources.map(formatSource), MAX_BRIEF_SOURCES) || "not recorded";
}

function formatReportTable({ name, count, appliedCount, undatedCount, timeRange }) {
  const details = [
    `${formatNumber(count)} located`,
    `${formatNumber(appliedCount)} applied`,
    timeRange.length && `dated ${formatTimeRange(timeRange)}`,
    undatedCount && `${formatNumber(undatedCount)} with no date`,
  ];
  return `${formatField(name)} (${details.filter(Boolean).join(", ")})`;
}

function renderSources(parent, { roads, access, waterSources }) {
  const isSameAsRoads = (sources) => roads && formatSources(sources) === formatSources(roads.sources);
  appendElement(parent, "h2", { textContent: "Sources" });
  appendParagraphs(
    parent,
    roads && `Imagery and flood maps behind ${formatField(roads.file)}: ${formatSources(roads.sources)}.`,
    roads && `Field reports: ${formatList(roads.reports.map(formatReportTable), MAX_BRIEF_SOURCES) || (roads.unlocatedReports.length ? "none located" : "none recorded")}.`,
    access && `Imagery and flood maps behind ${formatField(access.file)}: ` +
      `${access.sources.length && isSameAsRoads(access.sources) ? "the same" : formatSources(access.sources)}.`,
    waterSources.length && `Water on the map: ${formatSources(waterSources)}.`,
    (roads?.usesOsm || access?.usesOsm) && "Roads © OpenStreetMap contributors, ODbL. Their date is not recorded.",
    access && "The dates of the places and their population figures are not recorded.",
  );
}

function renderBriefRoads(parent) {
  const { roads, access, waterSources } = roadSummary;
  if (roads) renderCutRoads(parent, roads);
  if (access) renderAccess(parent, access);
  if (roads || access || waterSources.length) renderSources(parent, roadSummary);
}

function listRoadOmissions() {
  const { roads, access } = roadSummary;
  const unappliedCount = roads?.reports.reduce((sum, { count, appliedCount }) => sum + count - appliedCount, 0);
  return [
    !roads && "The state of the roads and any field reports: this page was made without road verdicts (--roads).",
    !access && "Which places are cut off: this page was made without an access file (--access).",
    (roads || access) &&
      "Water depth, bridge damage, roads and places outside the files, and any change since the dates of the sources. " +
        "A road that is not listed may still be closed: confirm a route on the ground.",
    unappliedCount && `${formatCount(unappliedCount, "located field report")} that changed no verdict, such as any that matched no road or were overruled.`,
    roads?.unlocatedReports.length &&
      `${formatCount(roads.unlocatedReports.length, "field report")} that could not be located on any road, and may describe a closure: ` +
        `${formatList(roads.unlocatedReports.map(isolateText), MAX_BRIEF_SOURCES)}.`,
    roads && "Marks made on this page do not change the road verdicts.",
  ];
}
