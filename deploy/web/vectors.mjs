// Test vectors: what each step gave when the bundle was proven. docs/manifest.md gives the file's form.
import { readCheckedFile } from "./files.mjs";
import { preprocess, readPicture } from "./image.mjs";
import { elementCount } from "./model.mjs";

const NEWLINE = 10;
const NAME_LISTS = ["classes", "points"];
const MAX_LEVEL_ERROR = 2.01, MAX_MEAN_LEVEL_ERROR = 0.25; // how far a pixel of the input may be off, and all on average
const ABSOLUTE_TOLERANCE = 2e-3, RELATIVE_TOLERANCE = 1e-5; // for a score or a coordinate
const MIN_SAME_PIXELS = 0.995; // of a mask

/** Returns the records before the first case, and then each case's. */
function readVectors(bytes) {
  const groups = [{}];
  for (let at = bytes.indexOf(NEWLINE) + 1; at < bytes.length; ) {
    const start = bytes.indexOf(NEWLINE, at) + 1;
    const [name, length] = new TextDecoder().decode(bytes.subarray(at, start)).trim().split(" ");
    if (name === "case") groups.push({});
    at = start + Number(length);
    groups.at(-1)[name] = bytes.subarray(start, at);
  }
  return groups;
}

function toFloats(bytes) {
  return new Float32Array(bytes.slice().buffer);
}

/** Splits floats into one or more sets of tensors, each with the `dims` of those entries. */
export function splitTensors(bytes, entries) {
  const values = toFloats(bytes);
  const sets = [];
  for (let at = 0; at < values.length; ) sets.push(entries.map((entry) => values.slice(at, (at += elementCount(entry)))));
  return sets;
}

/** Returns the relative L2 error of the worst output. It is NaN if any of them is. */
export function relativeError(actual, expected) {
  const errors = expected.map((tensor, n) => {
    const difference = tensor.reduce((sum, value, at) => sum + (actual[n][at] - value) ** 2, 0);
    return Math.sqrt(difference) / (Math.sqrt(tensor.reduce((sum, value) => sum + value ** 2, 0)) + 1e-12);
  });
  return Math.max(...errors);
}

function isNear(actual, expected) {
  return Math.abs(actual - expected) <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * Math.abs(expected);
}

function isSameInput(actual, expected, spec) {
  const plane = expected.length / spec.scale.length;
  const levels = expected.map((value, at) => Math.abs((actual[at] - value) / spec.scale[Math.floor(at / plane)]));
  const mean = levels.reduce((one, other) => one + other) / levels.length;
  return mean <= MAX_MEAN_LEVEL_ERROR && levels.every((level) => level <= MAX_LEVEL_ERROR);
}

function isSameJson(actual, expected) {
  if (typeof expected === "number") return isNear(actual, expected);
  if (expected === null || typeof expected !== "object") return actual === expected;
  const keys = Object.keys(expected);
  return Object.keys(actual ?? {}).length === keys.length && keys.every((key) => isSameJson(actual[key], expected[key]));
}

function isSameAnswer({ kind, post }, answer, stored) {
  if (stored.json) return isSameJson(answer, JSON.parse(new TextDecoder().decode(stored.json)));
  for (const field of kind.imageFields ?? []) {
    const same = stored[field].filter((value, at) => value === answer[field][at]);
    if (same.length < MIN_SAME_PIXELS * stored[field].length) return false;
  }
  if (!answer.labels.length) return !stored.rows.length;
  const rowOf = (label, n) => [post.classes.indexOf(label), ...kind.objectFields.map((field) => answer[field][n]), kind.fingerprint?.(answer, n) ?? []];
  const rows = answer.labels.map((label, n) => rowOf(label, n).flat(Infinity));
  const expected = splitTensors(stored.rows, [{ dims: [rows[0].length] }]).flat();
  // Near ties may come in either order, and a class with a few pixels of a mask may be missing.
  const isSameRow = (row, other) => row.every((value, at) => isNear(value, other[at]));
  const allMatch = (some, others) => some.every((row) => row[1] <= ABSOLUTE_TOLERANCE || others.some((other) => isSameRow(row, other)));
  return allMatch(rows, expected) && allMatch(expected, rows);
}

/** Returns the answer that follows from the outputs for a photo and, if there are several sets, for its tiles. */
function decodeViews(model, size, [whole, ...tiles], post) {
  const answer = model.decode(whole, size, post);
  const predict = ([x1, y1, x2, y2]) => model.decode(tiles.shift(), [y2 - y1, x2 - x1], post);
  return tiles.length ? model.kind.mergeTilePredictions(answer, size, predict, post) : answer;
}

/** Takes each step from the stored result of the one before. Returns what went wrong, or "". */
async function replayCase(model, stored, limit) {
  const [height, width, threshold] = toFloats(stored.case);
  const views = stored.outputs ? splitTensors(stored.outputs, model.post.outputs) : [];
  if (stored.image) {
    const expected = toFloats(stored.input);
    const actual = preprocess(await readPicture({ data: stored.image, width, height }), model.spec);
    if (!isSameInput(actual, expected, model.spec)) return "preprocessing gives another input";
    if (views.length && !(relativeError(await model.forward(expected), views[0]) <= limit)) return "the network gives other outputs";
  }
  if (stored.rows || (stored.json && model.decoder)) {
    const post = { ...model.post, score_threshold: threshold };
    if (stored.thresholds) Object.assign(post, { fitted_threshold: threshold, thresholds: [...toFloats(stored.thresholds)] });
    const answer = await decodeViews(model, [height, width], views, post);
    if (!isSameAnswer(model, answer, stored)) return "decoding gives another answer";
  }
  return "";
}

/** Returns the first step that doesn't give what the test vectors hold, or "". `limit` is for the network's error. */
export async function replay(model, limit) {
  const [names, ...cases] = readVectors(await readCheckedFile(model.manifest, "vectors"));
  for (const key of NAME_LISTS) {
    const listed = (model.post[key] ?? []).map((name) => `${name.split("\0")[0]}\0`).join("");
    const proven = new TextDecoder("utf-8", { ignoreBOM: true }).decode(names[key]);
    if (listed !== proven) return "the classes or points are not the proven ones, in their order";
  }
  for (const stored of cases) {
    const failure = await replayCase(model, stored, limit);
    if (failure) return failure;
  }
  return "";
}
