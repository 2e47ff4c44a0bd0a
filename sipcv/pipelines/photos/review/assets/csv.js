// The CSV format: export of annotations, and parsing of files as spreadsheets save them.

const CSV_SEPARATORS = [",", ";", "\t", "|"];
const MAX_TITLE_CHARACTERS = 20_000;

// The apostrophe prevents a spreadsheet from evaluating the cell as a formula.
const quoteCell = (text) => `"${text.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;

function exportAnnotations() {
  const pageConcepts = report.concepts.map((concept) => concept.name);
  const labelledConcepts = [...annotations.values()].flatMap(({ labels }) => labels.map(([name]) => name));
  const conceptNames = [...new Set([...pageConcepts, ...labelledConcepts])];
  const rows = [["file", "photo_id", ...conceptNames].map(quoteCell)];
  for (const [id, { path, labels }] of annotations) {
    const photoId = id.startsWith(PATH_ID_PREFIX) ? "" : id;
    // Contradictory answers become separate rows, which an import or `train` recognises as a conflict again.
    for (const answers of splitIntoConsistentSets(labels)) {
      const allLabels = inferLabels(answers);
      rows.push([quoteCell(path), quoteCell(photoId), ...conceptNames.map((name) => allLabels.get(name) ?? "")]);
    }
  }
  const blob = new Blob(["\ufeff" + rows.join("\n") + "\n"], { type: "text/csv" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: "marks.csv" });
  link.click();
}

// An error in the user's file, whose message is shown on the page.
class CsvError extends Error {}

// Decodes UTF-16, UTF-8 or else Windows-1252, which Excel's plain "CSV" uses in Western locales.
function decodeText(bytes) {
  const signature = String.fromCharCode(...bytes.subarray(0, 2));
  if (signature === "PK" || signature === "\xd0\xcf") throw new CsvError('it is a workbook or an archive; save it as "CSV UTF-8"');
  if (signature === "\xff\xfe" || (bytes[0] && bytes[1] === 0)) return new TextDecoder("utf-16le").decode(bytes);
  if (signature === "\xfe\xff" || (bytes[0] === 0 && bytes[1])) return new TextDecoder("utf-16be").decode(bytes);
  if (bytes.includes(0)) throw new CsvError('it is not a text file; save it as "CSV UTF-8"');
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

// Returns every row, including empty ones, so that an index gives the row number of a spreadsheet.
function parseCsv(text, separator) {
  const cellPattern = new RegExp(`(?: *"([^"]*(?:""[^"]*)*)" *|([^${separator}\\r\\n]*))([${separator}]|\\r\\n?|\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, unquoted, terminator] of text.matchAll(cellPattern)) {
    const cell = quoted?.replaceAll('""', '"') ?? unquoted.trim();
    rows.at(-1).push(cell.replace(/^'(?=\s*[=+\-@])/, ""));
    if (terminator !== separator) rows.push([]);
  }
  return rows;
}

const normaliseColumnName = (name) => name.normalize().trim().toLowerCase().replace(/[\s-]+/g, "_");

// Returns the normalised column names and the non-empty rows of the table whose header has one of `keyColumns`.
// The header determines the separator, and the rows above it are skipped.
function readCsvTable(text, keyColumns) {
  const isHeader = (cells) => cells.filter(Boolean).length > 1 && cells.some((cell) => keyColumns.includes(normaliseColumnName(cell)));
  const separator = CSV_SEPARATORS.find((candidate) => parseCsv(text.slice(0, MAX_TITLE_CHARACTERS), candidate).some(isHeader));
  if (!separator) throw new CsvError('it has no header row with a column named "file" or "photo_id" and a column of marks');
  const records = parseCsv(text, separator);
  const headerIndex = records.findIndex(isHeader);
  const rows = records.map((cells, index) => ({ cells, number: index + 1 })).slice(headerIndex + 1);
  return { columns: records[headerIndex].map(normaliseColumnName), rows: rows.filter(({ cells }) => cells.some(Boolean)) };
}
