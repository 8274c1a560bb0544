// Anomaly detection's answers, from a map of anomaly scores. docs/manifest.md gives the steps.
import { clip } from "../iou.mjs";
import { bilinearWeights } from "./masks.mjs";

const UNUSABLE_REASONS = ["dark", "bright", "blurred"]; // in the order of the second output's margins
const UNUSABLE_COLOUR = [255, 190, 0];
const VERDICT_COLOURS = [[90, 210, 120], [220, 0, 30]];
const HEAT_PALETTE = Array.from({ length: 256 }, (_, level) => [
  ...(level < 128 ? [255, 220, 0] : VERDICT_COLOURS[1]),
  255 * clip((level - 96) / 80, 0, 0.6),
]);

/** Returns each pixel's heat, from 0 to 255 on a scale that never saturates, with the threshold at 128. Row by row. */
function upsampleHeat(ratios, [, rows, columns], frame) {
  const [above, below, down] = bilinearWeights(frame, 0, rows);
  const [left, right, across] = bilinearWeights(frame, 1, columns);
  const levels = ratios.map((ratio) => (256 * ratio) / (1 + ratio));
  const wide = Array.from({ length: rows }, (_, row) => {
    const cells = levels.subarray(row * columns);
    return Float64Array.from(across, (share, x) => cells[left[x]] + (cells[right[x]] - cells[left[x]]) * share);
  });
  const heat = new Uint8Array(down.length * across.length);
  down.forEach((share, y) => {
    const [upper, lower] = [wide[above[y]], wide[below[y]]];
    for (let x = 0; x < upper.length; x++) heat[y * upper.length + x] = Math.min(upper[x] + (lower[x] - upper[x]) * share, 255);
  });
  return heat;
}

/** Returns the box of each group of touching cells that reach the threshold, the most anomalous first. */
function anomalousRegions(ratios, [, rows, columns], frame) {
  const [unvisited, groups] = [ratios.slice(), []];
  unvisited.forEach((ratio, first) => {
    if (ratio < 1) return;
    const group = { peak: 0, cells: [columns, rows, 0, 0] };
    for (const pending = [[first % columns, Math.floor(first / columns)]]; pending.length; ) {
      const [x, y] = pending.pop();
      if (x < 0 || x >= columns || !(unvisited[y * columns + x] >= 1)) continue;
      const [x1, y1, x2, y2] = group.cells;
      group.cells = [Math.min(x1, x), Math.min(y1, y), Math.max(x2, x + 1), Math.max(y2, y + 1)];
      group.peak = Math.max(group.peak, unvisited[y * columns + x]);
      unvisited[y * columns + x] = 0;
      for (const across of [-1, 0, 1]) for (const down of [-1, 0, 1]) pending.push([x + across, y + down]);
    }
    groups.push(group);
  });
  const inPhoto = (x, y) => frame.toPhoto((x * frame.inputSize[1]) / columns, (y * frame.inputSize[0]) / rows);
  const boxes = groups.sort((one, other) => other.peak - one.peak).map(({ cells: [x1, y1, x2, y2] }) => [...inPhoto(x1, y1), ...inPhoto(x2, y2)]);
  return boxes.map((box) => box.map((edge, side) => clip(edge, 0, frame.size[1 - (side % 2)])));
}

function decodeAnomaly([output, margins], frame, post) {
  const ratios = Float64Array.from(output, (score) => Math.max(score, 0) / Math.max(post.score_threshold, 1e-6));
  const { dims } = post.outputs[0];
  const hasMargins = post.outputs[1]?.dims.join() === "3,1,1";
  const light = hasMargins ? { unusable: UNUSABLE_REASONS.find((_, n) => margins[n] < 1) ?? "" } : {};
  const anomaly = ratios.reduce((one, other) => Math.max(one, other), light.unusable ? 1 : 0); // so that it is never passed
  const verdict = { labels: [post.classes[Number(anomaly >= 1)]], scores: [Math.max(anomaly, 1) / (1 + anomaly)] };
  return { ...verdict, anomaly, regions: anomalousRegions(ratios, dims, frame), heat: upsampleHeat(ratios, dims, frame), ...light };
}

function verdictRow({ labels: [label], anomaly, unusable }) {
  if (unusable) return { label: `unusable: ${unusable}`, colour: UNUSABLE_COLOUR, figure: "" };
  const isDefect = anomaly >= 1;
  const shownScore = isDefect ? anomaly : Math.min(anomaly, 0.99); // a good part's is never rounded up to the threshold
  return { label, colour: VERDICT_COLOURS[Number(isDefect)], figure: shownScore.toFixed(2) };
}

function drawAnomaly(pen, answer) {
  const verdict = verdictRow(answer);
  if (answer.unusable) return pen.captionPhoto([verdict]); // its heat says nothing
  pen.tint(answer.heat, HEAT_PALETTE);
  for (const region of answer.regions) pen.box(region, verdict.colour);
  pen.captionPhoto([{ ...verdict, figure: `(anomaly score ${verdict.figure})` }]);
}

function summariseAnomaly(answer) {
  const note = answer.unusable
    ? `This picture is too ${answer.unusable} to judge. Check the lamp and the lens.`
    : "The threshold is 1. Places that reach it are red, and those that come near it yellow.";
  return { measure: "anomaly score", rows: [verdictRow(answer)], note };
}

export const ANOMALY = {
  tasks: ["anomaly"],
  decode: decodeAnomaly,
  draw: drawAnomaly,
  summarise: summariseAnomaly,
  objectFields: ["scores"],
  imageFields: ["heat"],
  fingerprint: ({ anomaly, regions, unusable }) => [
    anomaly,
    regions.length,
    [0, 1, 2, 3].map((side) => regions.reduce((sum, box) => sum + box[side], 0)),
    unusable === undefined ? [] : UNUSABLE_REASONS.indexOf(unusable) + 1,
  ],
};
