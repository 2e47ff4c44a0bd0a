// Import of another reviewer's marks. It only adds answers, and reports what it could not use.

const MAX_IMPORT_BYTES = 20_000_000;
const MAX_IMPORT_COLUMNS = 300;
const MAX_REPORTED_ITEMS = 10;
// The spellings and aliases are those of sipcv.io.tables, so that the page and `train` read a file alike.
const LABEL_VALUES = new Map([["yes", 1], ["y", 1], ["true", 1], ["no", 0], ["n", 0], ["false", 0]]);
const MISSING_VALUES = ["", "na", "n/a", "#n/a", "nan", "null"];
const FILE_COLUMNS = ["file", "filename", "file_name", "path", "image", "photo"];
const NON_LABEL_COLUMNS = [...FILE_COLUMNS, "photo_id", "group", "split", "event", "id"];

const normaliseCell = (cell = "") => cell.normalize("NFKC").trim().toLowerCase();
const isMissingCell = (cell) => MISSING_VALUES.includes(normaliseCell(cell));

// Returns NaN for other text, and for "1,000", which may be a thousand.
function parseDecimal(cell) {
  const text = normaliseCell(cell);
  return /^[+-]?\d+(\.\d*|,\d{1,2})?(e[+-]?\d+)?$/.test(text) ? Number(text.replace(",", ".")) : NaN;
}

// Returns 1, 0, or undefined if the cell is not a label.
const parseLabel = (cell) => LABEL_VALUES.get(normaliseCell(cell)) ?? [0, 1].find((label) => label === parseDecimal(cell));

// 32-bit FNV-1a, over UTF-16 code units.
function computeChecksum(text) {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return (hash >>> 0).toString(36);
}

function formatItemList(items) {
  const omittedCount = items.length - MAX_REPORTED_ITEMS;
  return items.slice(0, MAX_REPORTED_ITEMS).join(", ") + (omittedCount > 0 ? ` and ${formatNumber(omittedCount)} more` : "");
}

// Returns the indices of the columns of marks, and the names of the other columns that have content.
function classifyColumns({ columns, rows }) {
  const labelIndices = [];
  const unusedColumns = [];
  for (const [index, name] of columns.entries()) {
    const cells = rows.map((row) => row.cells[index]).filter((cell) => !isMissingCell(cell));
    if (NON_LABEL_COLUMNS.includes(name) || !cells.length) continue;
    const labelCount = cells.filter((cell) => parseLabel(cell) !== undefined).length;
    const scoreCount = cells.map(parseDecimal).filter((value) => value > 0 && value < 1).length;
    // A table of scores has the same column names as a table of marks, and some of its scores are 0 or 1.
    const isConcept = report.concepts.some((concept) => concept.name === name);
    const hasLabels = isConcept ? scoreCount <= labelCount : name && 2 * labelCount >= cells.length;
    if (hasLabels) labelIndices.push(index);
    else unusedColumns.push(`"${truncateText(name, 60)}"${scoreCount > labelCount ? " (scores)" : ""}`);
  }
  return { labelIndices, unusedColumns };
}

// Returns the photo of a row, or undefined. A spreadsheet may have rounded an id to a number such as 1.2E+23.
function identifyPhoto(idCell, path, photosByName) {
  const id = normaliseCell(idCell);
  if (/^[0-9a-f]{16,}$/.test(id)) return photosById.get(id) ?? { id, path };
  return path ? (photosByName.get(path.replaceAll("\\", "/")) ?? getPhotoByPath(path)) : undefined;
}

// Returns { photo, answers } by photo id, and a sentence for each type of content that cannot be used.
function readMarks(text, fileName) {
  const { columns, rows: allRows } = readCsvTable(text, [...FILE_COLUMNS, "photo_id"]);
  if (columns.findLastIndex(Boolean) >= MAX_IMPORT_COLUMNS) throw new CsvError(`it has more than ${MAX_IMPORT_COLUMNS} columns`);
  // Concatenated files repeat the header, and their columns must then agree.
  const keyColumn = columns.find((name) => name === "photo_id" || FILE_COLUMNS.includes(name));
  const isHeader = ({ cells }) => normaliseColumnName(cells[columns.indexOf(keyColumn)] ?? "") === keyColumn;
  const otherHeader = allRows.find((row) => isHeader(row) && row.cells.some((cell, index) => normaliseColumnName(cell) !== (columns[index] ?? "")));
  if (otherHeader) throw new CsvError(`row ${otherHeader.number} is a second header with other columns; import each table separately`);
  const rows = allRows.filter((row) => !isHeader(row));
  const { labelIndices, unusedColumns } = classifyColumns({ columns, rows });
  const fileIndex = columns.indexOf(FILE_COLUMNS.find((name) => columns.includes(name)));
  const photosByName = new Map([...photosById.values()].map((photo) => [photo.name.replaceAll("\\", "/"), photo]));
  const marks = new Map();
  const invalidCells = [];
  const unidentifiedRows = [];
  const overlongRows = [];
  for (const { cells, number } of rows) {
    const photo = identifyPhoto(cells[columns.indexOf("photo_id")], cells[fileIndex] ?? "", photosByName);
    const isOverlong = cells.slice(columns.length).some(Boolean);
    if (isOverlong || !photo) {
      (isOverlong ? overlongRows : unidentifiedRows).push(number);
      continue;
    }
    for (const index of labelIndices.filter((index) => !isMissingCell(cells[index]))) {
      const label = parseLabel(cells[index]);
      if (label === undefined) {
        invalidCells.push(`row ${number} ${columns[index]} "${truncateText(cells[index], 40)}"`);
        continue;
      }
      const answers = mergeAnswers(marks.get(photo.id)?.answers ?? [], [[columns[index], label, fileName]]);
      marks.set(photo.id, { photo, answers });
    }
  }
  const problems = [
    unusedColumns.length && `Columns not used, as they are not yes or no: ${formatItemList(unusedColumns)}.`,
    invalidCells.length && `Cells not used (write 1/0, yes/no or true/false): ${formatItemList(invalidCells)}.`,
    unidentifiedRows.length && `Rows not used, as they have no file or photo_id: ${formatItemList(unidentifiedRows)}.`,
    overlongRows.length && `Rows not used, as they have more cells than the header: ${formatItemList(overlongRows)}.`,
  ];
  return { marks, problems };
}

// Merges the marks of a file as one undo step, and returns a summary. A photo remembers the files that were merged into
// it, so that importing one again does not reopen a settled disagreement.
function importAnnotations(text, fileName) {
  const { marks, problems } = readMarks(text, fileName);
  const checksum = computeChecksum(text);
  const counts = { read: 0, added: 0, overruled: 0, otherPage: 0 };
  recordUndoStep((save) => {
    for (const [id, { photo, answers }] of marks) {
      const { path, labels, imports = [] } = reloadAnnotation(id) ?? { path: photo.path ?? "", labels: [] };
      const newAnswers = answers.filter((answer) => !hasAnswer(labels, answer));
      counts.read += answers.length;
      if (!photosById.has(id)) counts.otherPage += answers.length;
      if (imports.includes(checksum)) {
        counts.overruled += newAnswers.length;
      } else {
        counts.added += newAnswers.length;
        save(id, { path, labels: [...labels, ...newAnswers], imports: [...imports, checksum] });
      }
    }
  });
  return joinNonEmpty(
    `Read ${formatCount(counts.read, "mark")} from ${isolateText(fileName)}: ${formatNumber(counts.added)} new.`,
    counts.overruled && `Not added again: ${formatCount(counts.overruled, "mark")} that you changed after importing this file.`,
    counts.otherPage && `Kept for other pages: ${formatCount(counts.otherPage, "mark")} whose photo is not on this page.`,
    ...problems,
    unsavedIds.size && "This browser could not store every mark: export them before you leave.",
  );
}

async function importAnnotationFile(file) {
  try {
    if (file.size > MAX_IMPORT_BYTES) throw new CsvError(`it is larger than the limit of ${MAX_IMPORT_BYTES / 1e6} MB`);
    return importAnnotations(decodeText(new Uint8Array(await file.arrayBuffer())), file.name);
  } catch (error) {
    if (!(error instanceof CsvError || error instanceof DOMException)) throw error;
    return `Nothing was imported from ${isolateText(file.name)}: ${error.message}.`;
  }
}
