// Rotated boxes, best first. docs/manifest.md gives the steps.
import { scoredLabels } from "../drawing.mjs";
import { clip, rotatedArea, rotatedIntersection } from "../iou.mjs";
import { greedyNms, rotatedNms } from "../nms.mjs";
import { classThresholds } from "../thresholds.mjs";
import { DUPLICATE_OVERLAP, detectOnTiles, penalisedScore } from "../tiles.mjs";
import { candidatesFromMaps, cellValues, countObjects, topCandidates } from "./boxes.mjs";

const UNIT_SQUARE = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]];
const MAX_LOG_FACTOR = 8; // of a factor, so that none overflows

function decodeCorners([x1, y1, x2, y2], [shrink, a, b, c, d], frame) {
  const angle = Math.atan2(d + 2 * a * b, c + a * a - b * b) / 4;
  const aspect = Math.exp(clip(a * Math.cos(2 * angle) + b * Math.sin(2 * angle), -MAX_LOG_FACTOR, MAX_LOG_FACTOR) / 2);
  const size = Math.sqrt((x2 - x1) * (y2 - y1)) * Math.exp(clip(shrink, -MAX_LOG_FACTOR, MAX_LOG_FACTOR));
  const [cos, sin] = [size * Math.cos(angle), size * Math.sin(angle)];
  const offsets = UNIT_SQUARE.map(([x, y]) => [x * aspect, y / aspect]);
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
  const detections = topCandidates(candidatesFromMaps(outputs, post), frame, post).map((candidate) => ({
    label: post.classes[candidate.label],
    score: candidate.score,
    corners: decodeCorners(candidate.box, cellValues(outputs, candidate, post), frame),
  }));
  return rotatedAnswer(rotatedNms(detections, post.nms_iou, post.max_detections));
}

/** Rotated boxes can't be pieced together, so of those that show one object, the most trusted stays. */
async function mergeRotatedTilePredictions(whole, size, predict, post) {
  const detections = await detectOnTiles(whole, size, predict, post);
  if (!detections) return whole;
  const isDuplicate = (a, b) =>
    a.view !== b.view && rotatedIntersection(a.corners, b.corners) > DUPLICATE_OVERLAP * Math.min(rotatedArea(a.corners), rotatedArea(b.corners));
  const kept = greedyNms(detections, isDuplicate).map((detection) => ({ ...detection, score: penalisedScore(detection) }));
  const thresholds = classThresholds(post);
  const confident = kept.filter(({ label, score }) => score >= thresholds[post.classes.indexOf(label)]);
  return rotatedAnswer(confident.sort((a, b) => b.score - a.score));
}

function drawRotated(pen, answer, post) {
  const captions = scoredLabels(answer, post);
  for (let n = captions.length - 1; n >= 0; n--) pen.outline(answer.corners[n], captions[n].colour);
  pen.captionObjects(captions, answer.boxes);
}

export const ROTATED = {
  tasks: ["rotated_boxes"],
  decode: decodeRotated,
  draw: drawRotated,
  summarise: countObjects,
  objectFields: ["scores", "boxes", "corners"],
  mergeTilePredictions: mergeRotatedTilePredictions,
};
