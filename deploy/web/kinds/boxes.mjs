// A detector's answers: upright boxes, best first.
import { hue, textSize, writeCaption } from "../paint.mjs";
import { boxIou, withTiles } from "../tiles.mjs";

export function sigmoid(logit) {
  return 1 / (1 + Math.exp(-Math.max(logit, -500)));
}

/** From a map for each stride: four distances in strides, then a logit for each class. */
export function mapCandidates(outputs, post) {
  const threshold = Math.min(Math.max(post.score_threshold, 1e-30), 1 - 1e-9);
  const leastLogit = Math.log(threshold / (1 - threshold));
  const found = [];
  post.strides.forEach((stride, level) => {
    const map = outputs[level];
    const [, rows, columns] = post.outputs[level].dims;
    const cells = rows * columns;
    for (let at = 4 * cells; at < map.length; at++) {
      if (map[at] < leastLogit) continue;
      const cell = at % cells;
      const x = (cell % columns) + 0.5;
      const y = Math.floor(cell / columns) + 0.5;
      const edges = [x - map[cell], y - map[cells + cell], x + map[2 * cells + cell], y + map[3 * cells + cell]];
      const box = edges.map((edge) => edge * stride);
      found.push({ label: Math.floor(at / cells) - 4, score: sigmoid(map[at]), box, level, cell });
    }
  });
  return found;
}

/** From one table, with a column for each cell: centre, size, then a score for each class. */
function tableCandidates([table], post) {
  const cells = post.outputs[0].dims[1];
  const threshold = Math.fround(post.score_threshold);
  const found = [];
  for (let at = 4 * cells; at < table.length; at++) {
    if (table[at] < threshold) continue;
    const [x, y, width, height] = [0, 1, 2, 3].map((row) => table[row * cells + (at % cells)]);
    const box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
    found.push({ label: Math.floor(at / cells) - 4, score: table[at], box });
  }
  return found;
}

function clippedToPhoto([x1, y1, x2, y2], frame) {
  const edges = [...frame.toPhoto(x1, y1), ...frame.toPhoto(x2, y2)];
  return edges.map((edge, side) => Math.min(Math.max(edge, 0), frame.size[1 - (side % 2)]));
}

/** The best candidates that lie in the photo, each with its box in the photo's pixels as `shown`. */
export function rankedInPhoto(candidates, frame, post) {
  const placed = candidates.map((candidate) => ({ ...candidate, shown: clippedToPhoto(candidate.box, frame) }));
  const ranked = placed.filter(({ shown }) => shown[2] > shown[0] && shown[3] > shown[1]);
  return ranked.sort((one, other) => other.score - one.score).slice(0, post.max_candidates);
}

/** A candidate's values in one of the maps that follow a detector's. */
export function cellValues(outputs, { level, cell }, post) {
  const [channels, rows, columns] = post.outputs[post.strides.length + level].dims;
  return Array.from({ length: channels }, (_, channel) => outputs[post.strides.length + level][channel * rows * columns + cell]);
}

/** Those of the ranked candidates that NMS keeps. */
export function bestBoxes(candidates, frame, post) {
  const limit = Math.fround(post.nms_iou); // OpenCV compares in float32
  const kept = [];
  for (const own of rankedInPhoto(candidates, frame, post)) {
    if (kept.length === post.max_detections) break;
    const hides = (better) => better.label === own.label && Math.fround(boxIou(better.shown, own.shown)) > limit;
    if (!kept.some(hides)) kept.push(own);
  }
  return kept;
}

export function boxAnswer(kept, post) {
  return {
    labels: kept.map(({ label }) => post.classes[label]),
    scores: kept.map(({ score }) => score),
    boxes: kept.map(({ shown }) => shown),
  };
}

export function drawBoxes(pen, { labels, scores, boxes }, post) {
  pen.lineWidth = textSize(pen) / 7;
  for (let n = labels.length - 1; n >= 0; n--) {
    const [x1, y1, x2, y2] = boxes[n];
    const colour = hue(post.classes.indexOf(labels[n]));
    pen.strokeStyle = `rgb(${colour})`;
    pen.strokeRect(x1, y1, x2 - x1, y2 - y1);
    writeCaption(pen, x1, y1, `${labels[n]} ${scores[n].toFixed(2)}`, colour);
  }
}

const BOX_LAYOUTS = { detection: mapCandidates, tiled_detection: mapCandidates, yolo_detection: tableCandidates };

export const BOXES = {
  tasks: Object.keys(BOX_LAYOUTS),
  decode: (outputs, frame, post) => boxAnswer(bestBoxes(BOX_LAYOUTS[post.task](outputs, post), frame, post), post),
  draw: drawBoxes,
  objectFields: ["scores", "boxes"],
  lookCloser: withTiles,
};
