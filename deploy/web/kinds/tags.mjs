// Any number of tags for a photo, each with a threshold of its own.
import { hue, textSize, writeCaption } from "../paint.mjs";
import { sigmoid } from "./boxes.mjs";

function decodeTags([output], frame, post) {
  const scores = Array.from(output, sigmoid);
  const passed = [...scores.keys()].filter((tag) => scores[tag] >= post.thresholds[tag]);
  passed.sort((one, other) => scores[other] - scores[one]);
  return {
    labels: passed.map((tag) => post.classes[tag]),
    scores: passed.map((tag) => scores[tag]),
    all_scores: Object.fromEntries(post.classes.map((name, tag) => [name, scores[tag]])),
  };
}

function drawTags(pen, { labels, scores }, post) {
  labels.forEach((label, n) => {
    writeCaption(pen, 0, 1.3 * textSize(pen) * (n + 1), `${label} ${scores[n].toFixed(2)}`, hue(post.classes.indexOf(label)));
  });
}

export const TAGS = { tasks: ["tags"], decode: decodeTags, draw: drawTags, objectFields: ["scores"] };
