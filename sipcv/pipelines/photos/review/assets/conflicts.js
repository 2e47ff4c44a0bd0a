// Disagreements: answers on one photo, or on its copies, that cannot all be true. They are derived from the stored
// answers, so they need no state of their own to survive a reload, an undo or an export.

const RULE_CONCEPTS = new Set(report.concepts.flatMap(({ name, rule }) => (rule ? [name, ...rule.operands] : [])));
// Near-duplicates share a provenance index.
const copiesByGroup = Map.groupBy(photosById.values(), (photo) => photo.provenanceIndex ?? photo.id);

// Returns the photo and its near-duplicates, each id once. A photo that is not on this page has none.
function getCopies(photo) {
  const pagePhoto = photosById.get(photo.id);
  return pagePhoto ? copiesByGroup.get(pagePhoto.provenanceIndex ?? pagePhoto.id) : [photo];
}

function isConsistent(answers) {
  const labels = new Map(answers);
  return answers.every(([name, label]) => labels.get(name) === label) && inferLabels(answers) !== null;
}

// Partitions `answers` greedily, in order, into lists that are each free of contradictions.
function splitIntoConsistentSets(answers) {
  if (isConsistent(answers)) return [answers];
  const sets = [];
  for (const answer of answers) {
    const set = sets.find((candidate) => isConsistent([...candidate, answer]));
    if (set) set.push(answer);
    else sets.push([answer]);
  }
  return sets;
}

// Returns the names of the concepts whose answers take part in a contradiction, directly or through a rule.
function findDisputedConcepts(answers) {
  if (answers.length < 2 || isConsistent(answers)) return [];
  const distinctAnswers = mergeAnswers([], answers);
  const ruleAnswers = distinctAnswers.filter(([name]) => RULE_CONCEPTS.has(name));
  const isContradicted = (answer) => {
    if (hasAnswer(distinctAnswers, [answer[0], 1 - answer[1]])) return true;
    if (!RULE_CONCEPTS.has(answer[0])) return false;
    const others = ruleAnswers.filter((other) => other !== answer);
    return others.some((first) => !isConsistent([answer, ...splitIntoConsistentSets([first, ...others])[0]]));
  };
  return [...new Set(distinctAnswers.filter(isContradicted).map(([name]) => name))];
}

const getDisputedConcepts = (photo) => findDisputedConcepts(getCopies(photo).flatMap(getAnswers));
const isPhotoDisputed = (photo) => getDisputedConcepts(photo).includes(activeConcept.name);

// Whether the group has an unsettled disagreement on the active concept. It is then neither confirmed nor rejected.
const isDisputed = (group) => isPhotoDisputed(group.photos[0]);

// Returns each disagreement as its concept names and the copies that have an answer on them. This page's come first.
function listDisagreements() {
  const otherPhotos = [...annotations].filter(([id]) => !photosById.has(id)).map(([id, { path }]) => [{ id, path }]);
  return [...copiesByGroup.values(), ...otherPhotos].flatMap((copies) => {
    const conceptNames = findDisputedConcepts(copies.flatMap(getAnswers));
    if (!conceptNames.length) return [];
    return { conceptNames, photos: copies.filter((photo) => getAnswers(photo).some(([name]) => conceptNames.includes(name))) };
  });
}

// Gives `answer` to `photos`, and removes only the answers that it contradicts by itself. If several answers contradict
// it only together, they stay disputed, since removing one of them would be a guess.
function settleDisagreement(photos, answer) {
  recordUndoStep((save) => {
    for (const { id, path } of photos) {
      const annotation = reloadAnnotation(id) ?? { path, labels: [] };
      const retained = annotation.labels.filter((other) => other[0] !== answer[0] && isConsistent([answer, other]));
      save(id, { ...annotation, labels: [...retained, answer] });
    }
  });
}
