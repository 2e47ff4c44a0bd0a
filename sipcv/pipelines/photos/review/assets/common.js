// The concepts, groups and storage that the review page's scripts share.

const formatConceptName = (name) => name.replaceAll("_", " ");
const QUESTION_SUBJECTS = new Map([["flood", "a flood"], ["person", "a person"], ["people_in_flood", "people in a flood"]]);

let activeConcept = report.concepts.find((concept) => concept.name === report.sortConcept) ?? report.concepts[0];
let isStorageAvailable = true;

// Returns the result of callback(localStorage), or undefined if it throws, as it does when storage is disabled or full.
function accessStorage(callback) {
  try {
    return callback(localStorage);
  } catch {
    isStorageAvailable = false;
  }
}

function formatQuestion(conceptName) {
  return `Does this show ${QUESTION_SUBJECTS.get(conceptName) ?? formatConceptName(conceptName)}?`;
}

// The evidence on the age and earlier copies of a photo's group. It is undefined for a photo that is not on this page.
const getProvenance = (photo) => report.provenance.groups[photo.provenanceIndex];

const createSingleGroup = (photo) => ({ count: 1, photos: [photo], provenance: getProvenance(photo) });

// A group is a photo and its near-duplicates, in descending order of score.
function getGroups(concept) {
  return concept.ranking.map(({ count, photoIndices }, index) => ({
    rank: index + 1,
    count,
    photos: photoIndices.map((photoIndex) => report.photos[photoIndex]),
    provenance: getProvenance(report.photos[photoIndices[0]]),
  }));
}

const isFlagged = (photo) => photo.scores?.[activeConcept.name] >= activeConcept.threshold;

const formatPosition = ([longitude, latitude]) => `${latitude.toFixed(5)}, ${longitude.toFixed(5)}`;

function formatLocationAndTime({ place, coordinates, time }) {
  return [place && isolateText(place), coordinates && formatPosition(coordinates), time && formatTime(time)].filter(Boolean).join(" · ");
}
