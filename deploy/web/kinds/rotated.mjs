// Rotated boxes, best first. docs/manifest.md gives the steps.
import { hue, textSize, writeCaption } from "../paint.mjs";
import { DOUBTFUL, SAME_OBJECT, rankedPieces, tilesOf } from "../tiles.mjs";
import { cellValues, mapCandidates, rankedInPhoto } from "./boxes.mjs";

const AROUND = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]];
const MOST_LOG = 8; // of a factor, so that none overflows

export function held(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** Twice the signed area of a triangle. */
function crossFrom([x, y], one, other) {
  return (one[0] - x) * (other[1] - y) - (one[1] - y) * (other[0] - x);
}

function rotatedArea(corners) {
  return Math.abs(crossFrom(corners[0], corners[1], corners[3]));
}

/** Of a straight line from one height to another, held between 0 and 1. */
function meanHeight(start, end) {
  const [low, high] = [held(start, 0, 1), held(end, 0, 1)];
  if (Math.abs(end - start) < 1e-9) return low;
  return (((high - low) * (high + low)) / 2 + Math.max(end, 1) - Math.max(start, 1)) / (end - start);
}

/** Seen along its own sides, the second box is the unit square. This adds up the area under each edge of the first. */
function sharedArea(corners, [origin, along, , across]) {
  const whole = crossFrom(origin, along, across);
  if (!whole) return 0;
  const seen = corners.map((corner) => [crossFrom(origin, corner, across) / whole, crossFrom(origin, along, corner) / whole]);
  const under = seen.map(([x, y], n) => {
    const [nextX, nextY] = seen[(n + 1) % 4];
    const [left, right] = [held(x, 0, 1), held(nextX, 0, 1)];
    const slope = (nextY - y) / (nextX - x);
    return left === right ? 0 : (right - left) * meanHeight(y + slope * (left - x), y + slope * (right - x));
  });
  return Math.abs(under.reduce((one, other) => one + other) * whole);
}

function turnedCorners([x1, y1, x2, y2], [shrink, a, b, c, d], frame) {
  const angle = Math.atan2(d + 2 * a * b, c + a * a - b * b) / 4;
  const aspect = Math.exp(held(a * Math.cos(2 * angle) + b * Math.sin(2 * angle), -MOST_LOG, MOST_LOG) / 2);
  const size = Math.sqrt((x2 - x1) * (y2 - y1)) * Math.exp(held(shrink, -MOST_LOG, MOST_LOG));
  const [cos, sin] = [size * Math.cos(angle), size * Math.sin(angle)];
  const offsets = AROUND.map(([x, y]) => [x * aspect, y / aspect]);
  return offsets.map(([x, y]) => frame.toPhoto((x1 + x2) / 2 + x * cos - y * sin, (y1 + y2) / 2 + x * sin + y * cos));
}

function rotatedAnswer(kept) {
  const around = (corners) => [Math.min, Math.max].flatMap((pick) => [0, 1].map((axis) => pick(...corners.map((at) => at[axis]))));
  return {
    labels: kept.map(({ label }) => label),
    scores: kept.map(({ score }) => score),
    boxes: kept.map(({ corners }) => around(corners)),
    corners: kept.map(({ corners }) => corners),
  };
}

function decodeRotated(outputs, frame, post) {
  const kept = [];
  for (const own of rankedInPhoto(mapCandidates(outputs, post), frame, post)) {
    if (kept.length === post.max_detections) break;
    const [label, corners] = [post.classes[own.label], turnedCorners(own.box, cellValues(outputs, own, post), frame)];
    const hides = (better) => {
      const shared = better.label === label ? sharedArea(better.corners, corners) : 0;
      return shared > post.nms_iou * (rotatedArea(better.corners) + rotatedArea(corners) - shared);
    };
    if (!kept.some(hides)) kept.push({ label, score: own.score, corners });
  }
  return rotatedAnswer(kept);
}

/** A rotated box can't be pieced together, so of those that show one object, the most trusted stays. */
async function rotatedWithTiles(whole, size, look, post) {
  const parts = post.tile ? tilesOf(size, post) : [];
  if (parts.length < 2) return whole;
  const answers = [whole];
  for (const part of parts) answers.push(await look(part));
  const kept = [];
  for (const { label, score, view, n, seen, cut } of rankedPieces(size, parts, answers, post)) {
    const corners = answers[view].corners[n].map(([x, y]) => [x + seen[0], y + seen[1]]);
    const least = (better) => SAME_OBJECT * Math.min(rotatedArea(better.corners), rotatedArea(corners));
    const hides = (better) => better.label === label && better.view !== view && sharedArea(better.corners, corners) > least(better);
    if (!kept.some(hides)) kept.push({ label, score: score * (cut.includes(true) ? DOUBTFUL : 1), view, corners });
  }
  return rotatedAnswer(kept.filter(({ score }) => score >= post.score_threshold).sort((one, other) => other.score - one.score));
}

function drawRotated(pen, { labels, scores, corners }, post) {
  pen.lineWidth = textSize(pen) / 7;
  for (let n = labels.length - 1; n >= 0; n--) {
    const colour = hue(post.classes.indexOf(labels[n]));
    pen.strokeStyle = `rgb(${colour})`;
    pen.stroke(new Path2D(`M${corners[n].join(" ")}Z`));
    const top = corners[n].reduce((one, other) => (other[1] < one[1] ? other : one));
    writeCaption(pen, ...top, `${labels[n]} ${scores[n].toFixed(2)}`, colour);
  }
}

export const ROTATED = {
  tasks: ["rotated_boxes"],
  decode: decodeRotated,
  draw: drawRotated,
  objectFields: ["scores", "boxes", "corners"],
  lookCloser: rotatedWithTiles,
};
