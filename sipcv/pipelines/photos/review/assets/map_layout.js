// The geometry of the map: projection, clustering and label placement. Points are { x, y }; boxes have four edges.

const LABEL_GAPS = [3, 16, 34, 56];
const LABEL_DIRECTIONS = [[1, -1], [-1, -1], [1, 1], [-1, 1], [1, 0], [-1, 0], [0, -1], [0, 1]];
const LEADER_STEP = 4;

const computeDistance = (first, second) => Math.hypot(first.x - second.x, first.y - second.y);
const createBox = ({ x, y }, width, height = width) => ({ left: x - width / 2, top: y - height / 2, right: x + width / 2, bottom: y + height / 2 });
const containsPoint = (box, { x, y }) => x >= box.left && x <= box.right && y >= box.top && y <= box.bottom;
const containsBox = (outer, inner) => inner.left >= outer.left && inner.right <= outer.right && inner.top >= outer.top && inner.bottom <= outer.bottom;
const overlapsAny = (box, others) => others.some((other) => box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom);
const clampPoint = ({ x, y }, box) => ({ x: clamp(x, box.left, box.right), y: clamp(y, box.top, box.bottom) });
const getFrameBox = () => ({ left: 0, top: 0, right: report.map.size[0], bottom: report.map.size[1] });

function computeBoundingBox(points) {
  const xs = points.map(({ x }) => x);
  const ys = points.map(({ y }) => y);
  return { left: Math.min(...xs), top: Math.min(...ys), right: Math.max(...xs), bottom: Math.max(...ys) };
}

// Returns map units. Longitudes wrap to within 180 degrees of the frame's centre.
function projectCoordinates([longitude, latitude]) {
  const [west, south, east, north] = report.map.bounds;
  const [width, height] = report.map.size;
  const wrappedLongitude = longitude - 360 * Math.round((longitude - (west + east) / 2) / 360);
  return { x: (width * (wrappedLongitude - west)) / (east - west), y: (height * (north - latitude)) / (north - south) };
}

// Each cluster lies at its first pin, and at least `spacing` from any other. The cost is linear in the number of pins.
function clusterPins(pins, spacing) {
  const clusters = [];
  const clustersByCell = new Map();
  for (const pin of pins) {
    const column = Math.floor(pin.x / spacing);
    const row = Math.floor(pin.y / spacing);
    const candidates = clustersByCell.get(`${column} ${row}`) ?? [];
    let nearest = candidates.reduce((best, other) => (computeDistance(other, pin) < computeDistance(best, pin) ? other : best), candidates[0]);
    if (!nearest || computeDistance(nearest, pin) >= spacing) {
      nearest = { x: pin.x, y: pin.y, pins: [] };
      clusters.push(nearest);
      for (const [columnOffset, rowOffset] of [[0, 0], ...LABEL_DIRECTIONS]) {
        const key = `${column + columnOffset} ${row + rowOffset}`;
        clustersByCell.set(key, [...(clustersByCell.get(key) ?? []), nearest]);
      }
    }
    nearest.pins.push(pin);
  }
  return clusters;
}

function sampleLeader(start, end) {
  const stepCount = Math.ceil(computeDistance(start, end) / LEADER_STEP);
  const interpolatePoint = (fraction) => ({ x: start.x + (end.x - start.x) * fraction, y: start.y + (end.y - start.y) * fraction });
  return Array.from({ length: stepCount }, (_, index) => createBox(interpolatePoint((index + 1) / stepCount), 1));
}

// Returns the nearest free box of a label and reserves it in `occupied`, or returns undefined if there is none.
// A label covers nothing in `occupied`, and its leader line crosses no text.
function placeLabel({ anchor, radius, width, height }, viewBox, occupied) {
  for (const gap of LABEL_GAPS) {
    for (const [dx, dy] of LABEL_DIRECTIONS) {
      const offset = radius + gap / Math.hypot(dx, dy);
      const box = createBox({ x: anchor.x + dx * (offset + width / 2), y: anchor.y + dy * (offset + height / 2) }, width, height);
      if (!containsBox(viewBox, box) || overlapsAny(box, occupied.texts) || overlapsAny(box, occupied.graphics)) continue;
      const leader = sampleLeader(anchor, clampPoint(anchor, box));
      if (leader.some((sample) => overlapsAny(sample, occupied.texts))) continue;
      occupied.texts.push(box);
      occupied.graphics.push(...leader);
      return box;
    }
  }
}
