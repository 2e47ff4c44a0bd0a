// An annotation, which the user interface calls a mark, is a label (1 or 0) for one concept and one photo. It is keyed by
// the photo's content digest, so it survives changes of path and threshold. Each photo has a separate storage key, so
// that two tabs do not overwrite each other.

const ANNOTATION_KEY_PREFIX = "sipcv mark\n";
// An annotation without a content digest is keyed by its path, until a page contains the photo.
const PATH_ID_PREFIX = "path\n";

// Maps a photo id to { path, labels, imports }. `labels` are [concept name, label] pairs, oldest first. An imported one has
// the name of its file as a third element, and may contradict the others (see conflicts.js). `imports` are the checksums
// of the files that were merged into the annotation.
const annotations = new Map();
// The ids whose last write failed, so that their stored value is stale.
const unsavedIds = new Set();
// Each step maps a photo id to its annotation { before, after } the step.
const undoStack = [];
const photosById = new Map(report.photos.filter((photo) => photo.id).map((photo) => [photo.id, photo]));
const photosByPath = new Map(report.photos.map((photo) => [photo.path, photo]));

const getPhotoByPath = (path) => photosByPath.get(path) ?? { id: PATH_ID_PREFIX + path, path };
const getAnswers = (photo) => annotations.get(photo.id)?.labels ?? [];
const hasAnswer = (answers, [name, label]) => answers.some((answer) => answer[0] === name && answer[1] === label);
const isLabelled = (photo) => getLabel(photo) !== undefined;
const countLabels = () => [...annotations.values()].reduce((sum, { labels }) => sum + labels.length, 0);
const countGroupsWithLabel = (groups, label) => groups.filter((group) => getGroupLabel(group) === label).length;

// Returns the photo's label for the active concept, or undefined if it has none or it is disputed.
function getLabel(photo) {
  const answer = getAnswers(photo).find(([name]) => name === activeConcept.name);
  return answer && !isPhotoDisputed(photo) ? answer[1] : undefined;
}

// Returns the label of the group's first photo, or else the label on which its labelled duplicates agree.
function getGroupLabel(group) {
  const labels = new Set(group.photos.map(getLabel));
  labels.delete(undefined);
  return getLabel(group.photos[0]) ?? (labels.size === 1 ? [...labels][0] : undefined);
}

// The stored key of `labels` is "answers".
const serialiseAnnotation = ({ path, labels, imports }) => JSON.stringify({ path, answers: labels, imports });

function parseAnnotation(text) {
  const { path, answers, imports } = JSON.parse(text);
  return { path, labels: answers, imports };
}

// An annotation that is undefined or has no labels is deleted.
function saveAnnotation(id, annotation) {
  const isEmpty = !annotation?.labels.length;
  if (isEmpty) annotations.delete(id);
  else annotations.set(id, annotation);
  unsavedIds.add(id);
  accessStorage((storage) => {
    if (isEmpty) storage.removeItem(ANNOTATION_KEY_PREFIX + id);
    else storage.setItem(ANNOTATION_KEY_PREFIX + id, serialiseAnnotation(annotation));
    unsavedIds.delete(id);
  });
}

// Returns the annotation as it is stored now. Another tab may have changed it before its storage event arrives.
function reloadAnnotation(id) {
  if (unsavedIds.has(id)) return annotations.get(id);
  accessStorage((storage) => {
    const text = storage.getItem(ANNOTATION_KEY_PREFIX + id);
    if (text) annotations.set(id, parseAnnotation(text));
    else annotations.delete(id);
  });
  return annotations.get(id);
}

function loadAnnotations(storage) {
  const keys = Object.keys(storage).filter((key) => key.startsWith(ANNOTATION_KEY_PREFIX));
  const storedIds = keys.map((key) => key.slice(ANNOTATION_KEY_PREFIX.length));
  for (const id of new Set([...annotations.keys(), ...storedIds])) reloadAnnotation(id);
}

// Calls edit(save) as one undo step. `save` has the parameters of saveAnnotation.
function recordUndoStep(edit) {
  const step = new Map();
  edit((id, after) => {
    const { before } = step.get(id) ?? { before: annotations.get(id) };
    step.set(id, { before, after });
    saveAnnotation(id, after);
  });
  if (step.size) undoStack.push(step);
}

// Returns `answers`, followed by those of `additions` that it lacks.
function mergeAnswers(answers, additions) {
  const merged = [...answers];
  for (const answer of additions) {
    if (!hasAnswer(merged, answer)) merged.push(answer);
  }
  return merged;
}

// A positive all-of concept implies that each operand is positive, and a negative any-of concept that each is negative.
// Returns a map of the given and the implied labels, or null if they conflict.
function inferLabels(labelPairs) {
  const labels = new Map(labelPairs);
  const derivedConcepts = report.concepts.filter((concept) => concept.rule);
  for (const { name, rule } of derivedConcepts.toReversed()) {
    const impliedLabel = Number(rule.isAllOf);
    if (labels.get(name) !== impliedLabel) continue;
    for (const operand of rule.operands) {
      if (labels.get(operand) === 1 - impliedLabel) return null;
      labels.set(operand, impliedLabel);
    }
  }
  const hasConflict = derivedConcepts.some(({ name, rule }) => {
    const impliedLabel = Number(rule.isAllOf);
    return labels.get(name) === 1 - impliedLabel && rule.operands.every((operand) => labels.get(operand) === impliedLabel);
  });
  return hasConflict ? null : labels;
}

// Returns the older answers, of a photo and its copies, that `newAnswer` contradicts alone or together with newer ones.
function findSupersededAnswers(newAnswer, olderAnswers) {
  const retained = [];
  const superseded = [];
  for (const answer of olderAnswers.toReversed()) {
    const isJointConflict = isConsistent([answer, ...retained]) && !isConsistent([newAnswer, answer, ...retained]);
    if (isJointConflict || !isConsistent([newAnswer, answer])) superseded.push(answer);
    else retained.push(answer);
  }
  return superseded;
}

// Applies [photo, concept name, label] triples as one undo step. An undefined label removes the existing one.
// Returns the concept names of the older labels, of the photos and their copies, that a new one contradicted and removed.
function setLabels(changes) {
  const removedConcepts = new Set();
  recordUndoStep((save) => {
    for (const [photo, conceptName, label] of changes.filter(([photo]) => photo.id)) {
      const copies = getCopies(photo);
      for (const { id } of copies) reloadAnnotation(id);
      const replaced = getAnswers(photo).filter(([name]) => name === conceptName);
      const olderAnswers = copies.flatMap(getAnswers).filter((answer) => !replaced.includes(answer));
      const newAnswers = label === undefined ? [] : [[conceptName, label]];
      const superseded = newAnswers.flatMap((answer) => findSupersededAnswers(answer, olderAnswers));
      for (const [name] of superseded) removedConcepts.add(name);
      const labels = getAnswers(photo).filter((answer) => !replaced.includes(answer) && !superseded.includes(answer));
      save(photo.id, { ...annotations.get(photo.id), path: photo.path ?? "", labels: [...labels, ...newAnswers] });
      for (const copy of copies) {
        const retained = getAnswers(copy).filter((answer) => !superseded.includes(answer));
        if (retained.length < getAnswers(copy).length) save(copy.id, { ...annotations.get(copy.id), labels: retained });
      }
    }
  });
  return [...removedConcepts];
}

// Reverts only the answers that the last step added or removed, so that later edits in another tab remain.
function undoLastChange() {
  for (const [id, { before, after }] of undoStack.pop() ?? []) {
    const current = reloadAnnotation(id);
    const [beforeLabels, afterLabels, currentLabels] = [before, after, current].map((annotation) => annotation?.labels ?? []);
    const restored = beforeLabels.filter((answer) => !hasAnswer(afterLabels, answer) || hasAnswer(currentLabels, answer));
    const addedElsewhere = currentLabels.filter((answer) => !hasAnswer(afterLabels, answer));
    saveAnnotation(id, { path: current?.path, ...before, labels: mergeAnswers(restored, addedElsewhere) });
  }
}

function clearAnnotations(ids) {
  recordUndoStep((save) => ids.filter(reloadAnnotation).forEach((id) => save(id, undefined)));
}

// Updates the paths of photos that have moved, and replaces path ids with content digests.
function relinkAnnotations() {
  for (const id of [...annotations.keys()]) {
    const annotation = annotations.get(id);
    const photo = id.startsWith(PATH_ID_PREFIX) ? photosByPath.get(annotation.path) : photosById.get(id);
    if (!photo?.path || (photo.id === id && photo.path === annotation.path)) continue;
    const labels = mergeAnswers(getAnswers(photo), annotation.labels);
    saveAnnotation(photo.id, { ...annotation, ...annotations.get(photo.id), path: photo.path, labels });
    if (photo.id !== id && !unsavedIds.has(photo.id)) saveAnnotation(id, undefined);
    else if (photo.id !== id) annotations.delete(id);
  }
}
