"use strict";
// User-supplied text reaches the DOM only through textContent and attributes.

const getElement = (id) => document.getElementById(id);
const report = JSON.parse(getElement("report-data").textContent);

const formatNumber = (number) => number.toLocaleString("en");
const formatCount = (count, singular, plural = `${singular}s`) => `${formatNumber(count)} ${count === 1 ? singular : plural}`;
const shortenPath = (path) => path.split(/[\\/]/).slice(-2).join("/");
const joinNonEmpty = (...parts) => parts.filter(Boolean).join(" ");
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

const RIGHT_TO_LEFT_PATTERN = /[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;
// Control characters whose effect could extend beyond the enclosing isolate.
const BIDI_CONTROL_PATTERN = /[\u202a-\u202e\u2066-\u2069]/g;
const PARAGRAPH_SEPARATOR_PATTERN = /[\u0085\u2029]/g;
const MAX_PATH_LENGTH = 100;

// Encloses right-to-left text in a Unicode isolate, so that it cannot reorder adjacent text such as coordinates.
function isolateText(text) {
  const plainText = String(text).replace(BIDI_CONTROL_PATTERN, "").replace(PARAGRAPH_SEPARATOR_PATTERN, " ");
  return RIGHT_TO_LEFT_PATTERN.test(plainText) ? `\u2068${plainText}\u2069` : plainText;
}

// Returns the isolated text, with an ellipsis if it has more than `maxLength` code points.
function truncateText(text, maxLength) {
  const characters = [...text];
  return characters.length > maxLength ? `${isolateText(characters.slice(0, maxLength).join(""))}…` : isolateText(text);
}

// Returns the isolated file name and parent directory, after an ellipsis if the path has more.
function formatPath(path) {
  const characters = [...shortenPath(path)];
  if (characters.length > MAX_PATH_LENGTH) return `…${isolateText(characters.slice(-MAX_PATH_LENGTH).join(""))}`;
  return (shortenPath(path).length < path.length ? "…/" : "") + isolateText(shortenPath(path));
}

const ISO_TIME_PATTERN = /(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d)?(?:\.\d+)?(Z|[+-]\d\d:\d\d)?/g;

// Formats each ISO 8601 time in `text` as 2024-10-30 14:05 UTC+01:00. It has a zone only if it was written with one.
function formatTime(text) {
  const formatMatch = (_, date, clock, seconds = ":00", zone = "") => {
    const zoneText = zone && `UTC${["Z", "+00:00"].includes(zone) ? "" : zone}`;
    return joinNonEmpty(date, clock + (seconds === ":00" ? "" : seconds), zoneText);
  };
  return isolateText(text.replace(ISO_TIME_PATTERN, formatMatch));
}

function appendElement(parent, tagName, properties = {}) {
  const element = Object.assign(document.createElement(tagName), properties);
  return parent.appendChild(element);
}

const THUMBNAIL_RETRY_MILLISECONDS = 50;

// The thumbnails follow this script in the file. One is complete when the parser has reached its next sibling.
function showThumbnail(image, thumbnailNumber) {
  const source = getElement(`thumbnail-${thumbnailNumber}`);
  if (source?.nextSibling) image.src = source.textContent;
  else if (document.readyState === "loading") setTimeout(showThumbnail, THUMBNAIL_RETRY_MILLISECONDS, image, thumbnailNumber);
}

const appendThumbnail = (parent, thumbnailNumber, properties) => showThumbnail(appendElement(parent, "img", properties), thumbnailNumber);
