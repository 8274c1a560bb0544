// The areas and the IoU of boxes. An upright one is [x1, y1, x2, y2], and a rotated one four [x, y] in their order.

export function boxIntersection(one, other) {
  return [Math.max(one[0], other[0]), Math.max(one[1], other[1]), Math.min(one[2], other[2]), Math.min(one[3], other[3])];
}

export function boxArea([x1, y1, x2, y2]) {
  return Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);
}

export function boxIou(one, other) {
  const shared = boxArea(boxIntersection(one, other));
  return shared / Math.max(boxArea(one) + boxArea(other) - shared, 1e-12);
}

export function clip(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** Returns twice the signed area of a triangle. */
function crossFrom([x, y], one, other) {
  return (one[0] - x) * (other[1] - y) - (one[1] - y) * (other[0] - x);
}

export function rotatedArea(corners) {
  return Math.abs(crossFrom(corners[0], corners[1], corners[3]));
}

/** Returns the mean height of a straight line from one height to another, clipped to between 0 and 1. */
function meanHeight(start, end) {
  const [low, high] = [clip(start, 0, 1), clip(end, 0, 1)];
  if (Math.abs(end - start) < 1e-9) return low;
  return (((high - low) * (high + low)) / 2 + Math.max(end, 1) - Math.max(start, 1)) / (end - start);
}

/** Seen along its own sides, the second box is the unit square. This adds up the area under each edge of the first. */
export function rotatedIntersection(corners, [origin, along, , across]) {
  const area = crossFrom(origin, along, across);
  if (!area) return 0;
  const local = corners.map((corner) => [crossFrom(origin, corner, across) / area, crossFrom(origin, along, corner) / area]);
  const edgeAreas = local.map(([x, y], n) => {
    const [nextX, nextY] = local[(n + 1) % 4];
    const [left, right] = [clip(x, 0, 1), clip(nextX, 0, 1)];
    const slope = (nextY - y) / (nextX - x);
    return left === right ? 0 : (right - left) * meanHeight(y + slope * (left - x), y + slope * (right - x));
  });
  return Math.abs(edgeAreas.reduce((one, other) => one + other) * area);
}
