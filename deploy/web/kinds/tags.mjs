// Any number of tags for a photo, each with a threshold of its own.
import { drawCaption, paletteColour, textSize } from "../drawing.mjs";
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

function drawTags(context, { labels, scores }, post) {
  labels.forEach((label, n) => {
    drawCaption(context, 0, 1.3 * textSize(context) * (n + 1), `${label} ${scores[n].toFixed(2)}`, paletteColour(post.classes.indexOf(label)));
  });
}

export const TAGS = { tasks: ["tags"], decode: decodeTags, draw: drawTags, objectFields: ["scores"] };
