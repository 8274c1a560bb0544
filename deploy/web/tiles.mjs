// Detection on overlapping tiles of a large photo. docs/manifest.md gives the steps.
import { boxIntersection, boxIou } from "./iou.mjs";
import { classThresholds } from "./thresholds.mjs";

const EDGE_MARGIN = 0.02; // of a tile's size: a box that ends this near to its view's edge is cut there
export const DUPLICATE_OVERLAP = 0.5; // past this, the boxes of two views show one object
const CUT_PENALTY = 0.5; // what the score of a cut box is multiplied by
const OUTWARDS = [-1, -1, 1, 1];

/** Returns where the tiles start and end along one side of the photo. */
function tileSpans(side, tile, overlap) {
  const length = Math.min(tile, side);
  const steps = Math.ceil((side - length) / (length * (1 - overlap)));
  const starts = Array.from({ length: steps + 1 }, (_, step) => Math.floor((step * (side - length)) / Math.max(steps, 1)));
  return starts.map((start) => [start, start + length]);
}

function tileRectangles(size, post) {
  const [down, across] = size.map((side, axis) => tileSpans(side, post.tile[axis], post.tile_overlap));
  return down.flatMap(([y1, y2]) => across.map(([x1, x2]) => [x1, y1, x2, y2]));
}

/** Returns the boxes of all the views, in the photo's pixels. View 0 is the whole photo, and the others are tiles. */
function tileDetections(views, answers, tileSize) {
  const detections = answers.flatMap(({ labels, scores, boxes, corners }, view) =>
    labels.map((label, n) => {
      const bounds = [...views[view]];
      const box = boxes[n].map((edge, side) => edge + bounds[side % 2]);
      const isCut = (edge, side) => (bounds[side] - edge) * OUTWARDS[side] <= EDGE_MARGIN * tileSize[side % 2] && bounds[side] !== views[0][side];
      return { label, score: scores[n], view, bounds, box, cut: box.map(isCut), corners: corners?.[n].map(([x, y]) => [x + bounds[0], y + bounds[1]]) };
    }),
  );
  return detections.map((detection, row) => ({ ...detection, row }));
}

/** Returns the most trusted first. An object small enough to lie whole in a tile is left to the tiles. */
function rankTileDetections(size, rectangles, answers, post) {
  const tileSize = [rectangles[0][2] - rectangles[0][0], rectangles[0][3] - rectangles[0][1]];
  const detections = tileDetections([[0, 0, size[1], size[0]], ...rectangles], answers, tileSize);
  const isLarge = ({ box }) => tileSize.some((side, axis) => box[2 + axis] - box[axis] > post.tile_overlap * side);
  const trust = ({ score, cut, view }) => score * (cut.includes(true) || view === 0 ? CUT_PENALTY : 1);
  return detections.filter((detection) => detection.view > 0 || isLarge(detection)).sort((one, other) => trust(other) - trust(one));
}

/** Returns whether two detections show the same object from two views, judged only by what both views see. */
function isDuplicate(one, other) {
  const sharedView = boxIntersection(one.bounds, other.bounds);
  return one.view !== other.view && boxIou(boxIntersection(one.box, sharedView), boxIntersection(other.box, sharedView)) > DUPLICATE_OVERLAP;
}

/** Replaces a box's cut sides by those of duplicates that see further. Returns whether any was replaced. */
function extendCutSides(best, duplicates) {
  let hasGrown = false;
  for (const duplicate of duplicates.filter(({ score }) => score >= CUT_PENALTY ** 2 * best.score)) {
    OUTWARDS.forEach((outwards, side) => {
      if (!best.cut[side] || (duplicate.bounds[side] - best.bounds[side]) * outwards <= 0) return;
      for (const field of ["box", "bounds", "cut"]) best[field][side] = duplicate[field][side];
      hasGrown = true;
    });
  }
  return hasGrown;
}

/** Merges a box with its duplicates, for as long as that makes it grow. Returns the others that are left. */
function absorbDuplicates(best, others) {
  for (;;) {
    const duplicates = others.filter((other) => other.label === best.label && isDuplicate(best, other));
    others = others.filter((other) => !duplicates.includes(other));
    if (!extendCutSides(best, duplicates)) return others;
  }
}

/** Returns the ranked boxes of the whole photo and of each tile, or null if the photo doesn't need several tiles. */
export async function detectOnTiles(whole, size, predict, post) {
  const rectangles = post.tile ? tileRectangles(size, post) : [];
  if (rectangles.length < 2) return null;
  const answers = [whole];
  for (const rectangle of rectangles) answers.push(await predict(rectangle));
  return rankTileDetections(size, rectangles, answers, post);
}

export function penalisedScore({ score, cut }) {
  return score * (cut.includes(true) ? CUT_PENALTY : 1);
}

/** Merges the answer for a whole photo with those that `predict(rectangle)` gives for its tiles, if it needs several. */
export async function mergeTilePredictions(whole, size, predict, post) {
  let rest = await detectOnTiles(whole, size, predict, post);
  if (!rest) return whole;
  const kept = [];
  while (rest.length) {
    const [best, ...others] = rest;
    rest = absorbDuplicates(best, others);
    kept.push({ ...best, score: penalisedScore(best) });
  }
  const thresholds = classThresholds(post);
  const confident = kept.filter(({ label, score }) => score >= thresholds[post.classes.indexOf(label)]);
  confident.sort((one, other) => other.score - one.score || one.row - other.row);
  return { labels: confident.map(({ label }) => label), scores: confident.map(({ score }) => score), boxes: confident.map(({ box }) => box) };
}
