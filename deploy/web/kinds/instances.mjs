// Boxes, each with a mask as COCO's run lengths. docs/manifest.md gives the steps.
import { paletteColour } from "../drawing.mjs";
import { clip } from "../iou.mjs";
import { boxAnswer, candidatesFromMaps, cellValues, countObjects, drawBoxes, selectBoxes } from "./boxes.mjs";

const FINGERPRINT_PADDING = 2000; // pixels added to a box's area, so that one pixel either way counts as rounding

/** Returns, along one axis, the cells around a box: each one's number, its place within the box, and that in the photo. */
function cellsAroundBox(box, axis, count, frame) {
  const [cell, start, end] = [frame.inputSize[1 - axis] / count, box[axis], box[2 + axis]];
  const first = clip(Math.floor(start / cell - 0.5), 0, count - 1);
  const last = clip(Math.ceil(end / cell - 0.5), first, count - 1);
  return Array.from({ length: last - first + 1 }, (_, n) => {
    const centre = (first + n + 0.5) * cell;
    const offset = (centre - (start + end) / 2) / Math.max((end - start) / 2, cell);
    return { number: first + n, offset, knot: frame.toPhoto(centre, centre)[axis] };
  });
}

/** Down each column of pixels in the box, the mask starts or ends where the interpolated logit passes 0. */
function runLengths(logits, xs, ys, clippedBox, [height, width]) {
  const [first, top, end, bottom] = clippedBox.map((edge) => Math.ceil(edge - 0.5));
  const edges = [];
  const add = (x, y) => (edges.at(-1) === x * height + y ? edges.pop() : edges.push(x * height + y));
  for (let x = first, left = 0; x < end; x++) {
    while (xs[left + 1]?.knot <= x + 0.5) left++;
    const right = Math.min(left + 1, xs.length - 1);
    const share = left === right ? 0 : Math.max((x + 0.5 - xs[left].knot) / (xs[right].knot - xs[left].knot), 0);
    let upper = 0;
    ys.forEach(({ knot }, row) => {
      const lower = logits[left][row] * (1 - share) + logits[right][row] * share;
      const crossing = () => ys[row - 1].knot + ((knot - ys[row - 1].knot) * upper) / (upper - lower);
      if (upper > 0 !== lower > 0) add(x, row ? clip(Math.ceil(crossing() - 0.5), top, bottom) : top);
      upper = lower;
    });
    if (upper > 0) add(x, bottom);
  }
  if (edges.at(-1) !== height * width) edges.push(height * width);
  return edges.map((edge, n) => edge - (edges[n - 1] ?? 0));
}

/** Returns run lengths as COCO's compressed text: differences, in groups of five bits. */
function encodeRle(lengths) {
  let text = "";
  lengths.forEach((length, n) => {
    for (let rest = length - (n > 2 ? lengths[n - 2] : 0), continues = true; continues; ) {
      const group = rest & 31;
      rest >>= 5;
      continues = rest !== (group & 16 ? -1 : 0);
      text += String.fromCharCode(48 + group + (continues ? 32 : 0));
    }
  });
  return text;
}

/** Yields [x, top, bottom] for each stretch of a column that lies in one of an answer's masks. */
export function* maskStretches({ size: [height], counts }) {
  const lengths = [];
  let [at, value, shift] = [0, 0, 0];
  for (const group of Array.from(counts, (letter) => letter.charCodeAt() - 48)) {
    value += (group & 31) * 2 ** shift;
    shift += 5;
    if (group & 32) continue;
    const end = at + value - (group & 16 ? 2 ** shift : 0) + (lengths.length > 2 ? lengths.at(-2) : 0);
    const isInside = lengths.push(end - at) % 2 === 0;
    for (let x = Math.floor(at / height); isInside && x * height < end; x++) {
      yield [x, Math.max(at - x * height, 0), Math.min(end - x * height, height)];
    }
    [at, value, shift] = [end, 0, 0];
  }
}

/** A detector's maps are followed by as many that hold each cell's weights, and then by the prototypes. */
function decodeInstances(outputs, frame, post) {
  const kept = selectBoxes(candidatesFromMaps(outputs, post), frame, post);
  const [prototypes, [channels, rows, columns]] = [outputs.at(-1), post.outputs.at(-1).dims];
  const runs = kept.map((candidate) => {
    const weights = cellValues(outputs, candidate, post);
    const [a, b, c, d, e, f] = weights.splice(channels);
    const [xs, ys] = [cellsAroundBox(candidate.box, 0, columns, frame), cellsAroundBox(candidate.box, 1, rows, frame)];
    const logit = ({ number: x, offset: u }, { number: y, offset: v }) =>
      weights.reduce((sum, weight, k) => sum + weight * prototypes[(k * rows + y) * columns + x], a + (b + d * u) * u + (c + e * u + f * v) * v);
    return runLengths(xs.map((x) => ys.map((y) => logit(x, y))), xs, ys, candidate.clippedBox, frame.size);
  });
  const masks = runs.map((lengths) => ({ size: [...frame.size], counts: encodeRle(lengths) }));
  return { ...boxAnswer(kept, post), masks, areas: runs.map((lengths) => lengths.reduce((sum, length, n) => sum + (n % 2) * length, 0)) };
}

/** Returns how much of its box a mask fills, and the same weighted by x and by y within the box. */
function maskFingerprint({ masks, areas, boxes }, n) {
  const [x1, y1, x2, y2] = boxes[n];
  const sums = [areas[n], 0, 0];
  for (const [x, top, bottom] of maskStretches(masks[n])) {
    sums[1] += ((bottom - top) * (x - x1)) / (x2 - x1 + 1);
    sums[2] += ((bottom - top) * ((top + bottom - 1) / 2 - y1)) / (y2 - y1 + 1);
  }
  return sums.map((sum) => sum / ((x2 - x1) * (y2 - y1) + FINGERPRINT_PADDING));
}

/** Each mask has a colour of its own, which tells touching objects apart. */
function drawInstances(pen, answer, post) {
  answer.masks.forEach((mask, n) => {
    const path = new Path2D();
    for (const [x, top, bottom] of maskStretches(mask)) path.rect(x, top, 1, bottom - top);
    pen.fill(path, paletteColour(n), 0.5);
  });
  drawBoxes(pen, answer, post);
}

export const INSTANCES = {
  tasks: ["instances"],
  decode: decodeInstances,
  draw: drawInstances,
  summarise: countObjects,
  objectFields: ["scores", "boxes"],
  fingerprint: maskFingerprint,
};
