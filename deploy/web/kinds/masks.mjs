// A segmenter's answers: a class for each pixel, row by row, and each class's share of the photo.
import { classColour, paletteColour } from "../drawing.mjs";

const MASK_OPACITY = 128;

/** Returns, for each of the photo's pixels along an axis, the cells on either side and the second one's weight. */
export function bilinearWeights(frame, axis, cells) {
  const pixels = frame.size[axis];
  const places = Array.from({ length: pixels }, (_, pixel) => {
    const placed = ((pixel + 0.5) * frame.scaled[axis]) / pixels + frame.corner[axis];
    return Math.min(Math.max((placed * cells) / frame.inputSize[axis] - 0.5, 0), cells - 1);
  });
  const first = Int32Array.from(places);
  return [first, first.map((cell) => Math.min(cell + 1, cells - 1)), Float32Array.from(places, (at) => at % 1)];
}

/** Returns the classes that have the highest logit in some cell. Only those compete. */
function competingClasses(logits, classes, cells) {
  const highest = logits.slice(0, cells);
  for (let at = cells; at < logits.length; at++) highest[at % cells] = Math.max(highest[at % cells], logits[at]);
  const leads = (label) => highest.some((logit, cell) => logits[label * cells + cell] === logit);
  return [...Array(classes).keys()].filter(leads);
}

/** Each pixel gets the one of those classes whose logits, interpolated in float32, are the highest there. */
function upsampleArgmax(logits, [, rows, columns], labels, frame) {
  const [height, width] = frame.size;
  const [above, below, down] = bilinearWeights(frame, 0, rows);
  const [left, right, across] = bilinearWeights(frame, 1, columns);
  const f32 = Math.fround;
  const widened = (label, row) => {
    const cells = logits.subarray((label * rows + row) * columns);
    return across.map((share, x) => f32(cells[left[x]] * f32(1 - share)) + f32(cells[right[x]] * share));
  };
  const mask = new Uint8Array(height * width);
  const highest = new Float32Array(width);
  let lines = [];
  for (let y = 0; y < height; y++) {
    if (above[y] !== above[y - 1]) lines = labels.map((label) => [label, widened(label, above[y]), widened(label, below[y])]);
    highest.fill(-Infinity);
    for (const [label, upper, lower] of lines) {
      for (let x = 0; x < width; x++) {
        const logit = f32(f32(f32(lower[x] - upper[x]) * down[y]) + upper[x]);
        if (logit > highest[x]) {
          highest[x] = logit;
          mask[y * width + x] = label;
        }
      }
    }
  }
  return mask;
}

function decodeMasks([logits], frame, post) {
  const { dims } = post.outputs[0];
  const competing = competingClasses(logits, dims[0], dims[1] * dims[2]);
  const mask = upsampleArgmax(logits, dims, competing, frame);
  const counts = new Uint32Array(dims[0]);
  for (let at = 0; at < mask.length; at++) counts[mask[at]]++;
  const present = competing.filter((label) => counts[label]).sort((one, other) => counts[other] - counts[one]);
  const scores = present.map((label) => counts[label] / mask.length);
  return { labels: present.map((label) => post.classes[label]), scores, mask };
}

function drawMask(pen, { mask }, post) {
  pen.tint(mask, post.classes.map((_, number) => [...paletteColour(number), MASK_OPACITY]));
}

function summariseMask({ labels, scores }, post) {
  const rows = labels.map((label, n) => ({ label, colour: classColour(label, post), figure: `${(100 * scores[n]).toFixed(1)}%` }));
  return { measure: "share of the photo", rows };
}

export const MASKS = {
  tasks: ["segmentation"],
  decode: decodeMasks,
  draw: drawMask,
  summarise: summariseMask,
  objectFields: ["scores"],
  imageFields: ["mask"],
};
