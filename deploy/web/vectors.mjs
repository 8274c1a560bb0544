// Test vectors: what each step gave when the bundle was proven. docs/manifest.md gives the file's form.
import { readListed } from "./files.mjs";
import { preprocess, readPicture } from "./image.mjs";
import { sizeOf } from "./model.mjs";

const NEWLINE = 10;
const NAME_LISTS = ["classes", "points"];
const MOST_LEVELS = 2.01, MEAN_LEVELS = 0.25; // how far a pixel of the input may be off, and all on average
const NEAR_ABSOLUTE = 2e-3, NEAR_RELATIVE = 1e-5; // for a score or a coordinate
const SAME_PIXELS = 0.995; // of a mask

/** The records before the first case, and then each case's. */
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

function floatsIn(bytes) {
  return new Float32Array(bytes.slice().buffer);
}

/** One or more sets of tensors, each with the `dims` of those entries. */
export function splitTensors(bytes, entries) {
  const values = floatsIn(bytes);
  const sets = [];
  for (let at = 0; at < values.length; ) sets.push(entries.map((entry) => values.slice(at, (at += sizeOf(entry)))));
  return sets;
}

/** The relative L2 error of the worst output. It is NaN if any of them is. */
export function relativeError(found, wanted) {
  const errors = wanted.map((right, n) => {
    const difference = right.reduce((sum, value, at) => sum + (found[n][at] - value) ** 2, 0);
    return Math.sqrt(difference) / (Math.sqrt(right.reduce((sum, value) => sum + value ** 2, 0)) + 1e-12);
  });
  return Math.max(...errors);
}

function isNear(found, wanted) {
  return Math.abs(found - wanted) <= NEAR_ABSOLUTE + NEAR_RELATIVE * Math.abs(wanted);
}

function isSameInput(found, wanted, spec) {
  const plane = wanted.length / spec.scale.length;
  const levels = wanted.map((value, at) => Math.abs((found[at] - value) / spec.scale[Math.floor(at / plane)]));
  const mean = levels.reduce((one, other) => one + other) / levels.length;
  return mean <= MEAN_LEVELS && levels.every((level) => level <= MOST_LEVELS);
}

function isSameJson(found, wanted) {
  if (typeof wanted === "number") return isNear(found, wanted);
  if (wanted === null || typeof wanted !== "object") return found === wanted;
  const keys = Object.keys(wanted);
  return Object.keys(found ?? {}).length === keys.length && keys.every((key) => isSameJson(found[key], wanted[key]));
}

function isSameAnswer({ kind, post }, answer, stored) {
  if (stored.json) return isSameJson(answer, JSON.parse(new TextDecoder().decode(stored.json)));
  for (const field of kind.pictures ?? []) {
    const same = stored[field].filter((value, at) => value === answer[field][at]);
    if (same.length < SAME_PIXELS * stored[field].length) return false;
  }
  if (!answer.labels.length) return !stored.rows.length;
  const rowOf = (label, n) => [post.classes.indexOf(label), ...kind.objectFields.map((field) => answer[field][n]), kind.fingerprint?.(answer, n) ?? []];
  const rows = answer.labels.map((label, n) => rowOf(label, n).flat(Infinity));
  const wanted = splitTensors(stored.rows, [{ dims: [rows[0].length] }]).flat();
  // Near ties may come in either order, and a class with a few pixels of a mask may be missing.
  const isTwin = (row, other) => row.every((value, at) => isNear(value, other[at]));
  const haveTwins = (some, others) => some.every((row) => row[1] <= NEAR_ABSOLUTE || others.some((other) => isTwin(row, other)));
  return haveTwins(rows, wanted) && haveTwins(wanted, rows);
}

/** The answer that follows from the outputs for a photo and, if there are several sets, for its tiles. */
function answerFromViews(model, size, [whole, ...tiles], post) {
  const answer = model.decode(whole, size, post);
  const look = ([x1, y1, x2, y2]) => model.decode(tiles.shift(), [y2 - y1, x2 - x1], post);
  return tiles.length ? model.kind.lookCloser(answer, size, look, post) : answer;
}

/** Takes each step from the stored result of the one before. Returns what went wrong, or "". */
async function replayCase(model, stored, limit) {
  const [height, width, threshold] = floatsIn(stored.case);
  const views = stored.outputs ? splitTensors(stored.outputs, model.post.outputs) : [];
  if (stored.image) {
    const wanted = floatsIn(stored.input);
    const found = preprocess(await readPicture({ data: stored.image, width, height }), model.spec);
    if (!isSameInput(found, wanted, model.spec)) return "preprocessing gives another input";
    if (views.length && !(relativeError(await model.forward(wanted), views[0]) <= limit)) return "the network gives other outputs";
  }
  if (stored.rows || (stored.json && model.decoder)) {
    const answer = await answerFromViews(model, [height, width], views, { ...model.post, score_threshold: threshold });
    if (!isSameAnswer(model, answer, stored)) return "decoding gives another answer";
  }
  return "";
}

/** Returns the first step that doesn't give what the test vectors hold, or "". `limit` is for the network's error. */
export async function replay(model, limit) {
  const [names, ...cases] = readVectors(await readListed(model.manifest, "vectors"));
  for (const key of NAME_LISTS) {
    const own = (model.post[key] ?? []).map((name) => `${name.split("\0")[0]}\0`).join("");
    const proven = new TextDecoder("utf-8", { ignoreBOM: true }).decode(names[key]);
    if (own !== proven) return "the classes or points are not the proven ones, in their order";
  }
  for (const stored of cases) {
    const fault = await replayCase(model, stored, limit);
    if (fault) return fault;
  }
  return "";
}
