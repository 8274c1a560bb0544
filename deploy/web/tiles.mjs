// How boxes overlap, and detection on overlapping tiles of a large photo. docs/manifest.md gives the steps.

const SEAM = 0.02; // of a tile's size: a box that ends this near to its view's edge is cut there
export const SAME_OBJECT = 0.5; // the IoU past which two views' boxes are twins
export const DOUBTFUL = 0.5; // what the score of a cut box is multiplied by
const OUTWARDS = [-1, -1, 1, 1];

function intersection(one, other) {
  return [Math.max(one[0], other[0]), Math.max(one[1], other[1]), Math.min(one[2], other[2]), Math.min(one[3], other[3])];
}

function boxArea([x1, y1, x2, y2]) {
  return Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);
}

export function boxIou(one, other) {
  const shared = boxArea(intersection(one, other));
  return shared / Math.max(boxArea(one) + boxArea(other) - shared, 1e-12);
}

/** Where the tiles start and end along one side of the photo. */
function tileSpans(side, tile, overlap) {
  const length = Math.min(tile, side);
  const steps = Math.ceil((side - length) / (length * (1 - overlap)));
  const starts = Array.from({ length: steps + 1 }, (_, step) => Math.floor((step * (side - length)) / Math.max(steps, 1)));
  return starts.map((start) => [start, start + length]);
}

export function tilesOf(size, post) {
  const [down, across] = size.map((side, axis) => tileSpans(side, post.tile[axis], post.tile_overlap));
  return down.flatMap(([y1, y2]) => across.map(([x1, x2]) => [x1, y1, x2, y2]));
}

/** The boxes of all the views, in the photo's pixels. View 0 is the whole photo, and the others are tiles. */
function piecesOf(views, answers, tileSize) {
  const pieces = answers.flatMap(({ labels, scores, boxes }, view) =>
    labels.map((label, n) => {
      const seen = [...views[view]];
      const box = boxes[n].map((edge, side) => edge + seen[side % 2]);
      const isCut = (edge, side) => (seen[side] - edge) * OUTWARDS[side] <= SEAM * tileSize[side % 2] && seen[side] !== views[0][side];
      return { label, score: scores[n], view, n, seen, box, cut: box.map(isCut) };
    }),
  );
  return pieces.map((piece, row) => ({ ...piece, row }));
}

/** The most trusted first. An object small enough to lie whole in a tile is left to the tiles. */
export function rankedPieces(size, parts, answers, post) {
  const tileSize = [parts[0][2] - parts[0][0], parts[0][3] - parts[0][1]];
  const pieces = piecesOf([[0, 0, size[1], size[0]], ...parts], answers, tileSize);
  const isLarge = ({ box }) => tileSize.some((side, axis) => box[2 + axis] - box[axis] > post.tile_overlap * side);
  const trust = ({ score, cut, view }) => score * (cut.includes(true) || view === 0 ? DOUBTFUL : 1);
  return pieces.filter((piece) => piece.view > 0 || isLarge(piece)).sort((one, other) => trust(other) - trust(one));
}

/** Whether two pieces show the same object from two views, judged only by what both views see. */
function areTwins(one, other) {
  const both = intersection(one.seen, other.seen);
  return one.view !== other.view && boxIou(intersection(one.box, both), intersection(other.box, both)) > SAME_OBJECT;
}

/** Where a box is cut, it takes the side of a twin that sees further. Returns whether it took any. */
function grow(own, twins) {
  let grown = false;
  for (const twin of twins.filter(({ score }) => score >= DOUBTFUL ** 2 * own.score)) {
    OUTWARDS.forEach((outwards, side) => {
      if (!own.cut[side] || (twin.seen[side] - own.seen[side]) * outwards <= 0) return;
      for (const field of ["box", "seen", "cut"]) own[field][side] = twin[field][side];
      grown = true;
    });
  }
  return grown;
}

/** Lets a box take in its twins, for as long as that makes it grow. Returns the pieces that are left. */
function absorb(own, others) {
  for (;;) {
    const twins = others.filter((other) => other.label === own.label && areTwins(own, other));
    others = others.filter((other) => !twins.includes(other));
    if (!grow(own, twins)) return others;
  }
}

/** Joins the answer for a whole photo with those that `look(rectangle)` gives for its tiles, if it needs several. */
export async function withTiles(whole, size, look, post) {
  const parts = post.tile ? tilesOf(size, post) : [];
  if (parts.length < 2) return whole;
  const answers = [whole];
  for (const part of parts) answers.push(await look(part));
  let rest = rankedPieces(size, parts, answers, post);
  const kept = [];
  while (rest.length) {
    const [own, ...others] = rest;
    rest = absorb(own, others);
    kept.push({ ...own, score: own.score * (own.cut.includes(true) ? DOUBTFUL : 1) });
  }
  const best = kept.filter(({ score }) => score >= post.score_threshold);
  best.sort((one, other) => other.score - one.score || one.row - other.row);
  return { labels: best.map(({ label }) => label), scores: best.map(({ score }) => score), boxes: best.map(({ box }) => box) };
}
