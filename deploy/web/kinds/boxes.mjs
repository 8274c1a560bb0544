// A detector's answers: upright boxes, best first.
import { classColour, scoredLabels } from "../drawing.mjs";
import { nms } from "../nms.mjs";
import { classThresholds } from "../thresholds.mjs";
import { mergeTilePredictions } from "../tiles.mjs";

export function sigmoid(logit) {
  return 1 / (1 + Math.exp(-Math.max(logit, -500)));
}

/** Reads a map for each stride: four distances in strides, then a logit for each class. */
export function candidatesFromMaps(outputs, post) {
  const minScores = classThresholds(post).map((threshold) => Math.min(Math.max(threshold, 1e-30), 1 - 1e-9));
  const minLogits = minScores.map((score) => Math.log(score / (1 - score)));
  const candidates = [];
  post.strides.forEach((stride, level) => {
    const map = outputs[level];
    const [, rows, columns] = post.outputs[level].dims;
    const cells = rows * columns;
    for (let at = 4 * cells; at < map.length; at++) {
      const label = Math.floor(at / cells) - 4;
      if (map[at] < minLogits[label]) continue;
      const cell = at % cells;
      const x = (cell % columns) + 0.5;
      const y = Math.floor(cell / columns) + 0.5;
      const edges = [x - map[cell], y - map[cells + cell], x + map[2 * cells + cell], y + map[3 * cells + cell]];
      const box = edges.map((edge) => edge * stride);
      candidates.push({ label, score: sigmoid(map[at]), box, level, cell });
    }
  });
  return candidates;
}

/** Reads YOLO's one table, with a column for each cell: centre, size, then a score for each class. */
function candidatesFromTable([table], post) {
  const cells = post.outputs[0].dims[1];
  const thresholds = classThresholds(post).map(Math.fround);
  const candidates = [];
  for (let at = 4 * cells; at < table.length; at++) {
    const label = Math.floor(at / cells) - 4;
    if (table[at] < thresholds[label]) continue;
    const [x, y, width, height] = [0, 1, 2, 3].map((row) => table[row * cells + (at % cells)]);
    const box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
    candidates.push({ label, score: table[at], box });
  }
  return candidates;
}

function clipToPhoto([x1, y1, x2, y2], frame) {
  const edges = [...frame.toPhoto(x1, y1), ...frame.toPhoto(x2, y2)];
  return edges.map((edge, side) => Math.min(Math.max(edge, 0), frame.size[1 - (side % 2)]));
}

/** Returns the best candidates that lie in the photo, each with its box in the photo's pixels as `clippedBox`. */
export function topCandidates(candidates, frame, post) {
  const placed = candidates.map((candidate) => ({ ...candidate, clippedBox: clipToPhoto(candidate.box, frame) }));
  const ranked = placed.filter(({ clippedBox }) => clippedBox[2] > clippedBox[0] && clippedBox[3] > clippedBox[1]);
  return ranked.sort((one, other) => other.score - one.score).slice(0, post.max_candidates);
}

/** Returns a candidate's values in one of the maps that follow a detector's. */
export function cellValues(outputs, { level, cell }, post) {
  const [channels, rows, columns] = post.outputs[post.strides.length + level].dims;
  return Array.from({ length: channels }, (_, channel) => outputs[post.strides.length + level][channel * rows * columns + cell]);
}

/** Returns the candidates that are left after clipping and NMS, best first. */
export function selectBoxes(candidates, frame, post) {
  return nms(topCandidates(candidates, frame, post), post.nms_iou, post.max_detections);
}

export function boxAnswer(kept, post) {
  return {
    labels: kept.map(({ label }) => post.classes[label]),
    scores: kept.map(({ score }) => score),
    boxes: kept.map(({ clippedBox }) => clippedBox),
  };
}

export function drawBoxes(pen, answer, post) {
  const captions = scoredLabels(answer, post);
  for (let n = captions.length - 1; n >= 0; n--) pen.box(answer.boxes[n], captions[n].colour);
  pen.captionObjects(captions, answer.boxes);
}

export function countObjects({ labels }, post) {
  const count = (label) => String(labels.filter((other) => other === label).length);
  return { measure: "count", rows: [...new Set(labels)].map((label) => ({ label, colour: classColour(label, post), figure: count(label) })) };
}

const BOX_LAYOUTS = { detection: candidatesFromMaps, tiled_detection: candidatesFromMaps, yolo_detection: candidatesFromTable };

export const BOXES = {
  tasks: Object.keys(BOX_LAYOUTS),
  decode: (outputs, frame, post) => boxAnswer(selectBoxes(BOX_LAYOUTS[post.task](outputs, post), frame, post), post),
  draw: drawBoxes,
  summarise: countObjects,
  objectFields: ["scores", "boxes"],
  mergeTilePredictions: mergeTilePredictions,
};
