// Any number of tags for a photo, each with a threshold of its own.
import { scoredLabels } from "../drawing.mjs";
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

export const TAGS = {
  tasks: ["tags"],
  decode: decodeTags,
  draw: (pen, answer, post) => pen.captionPhoto(scoredLabels(answer, post)),
  summarise: (answer, post) => ({ measure: "score", rows: scoredLabels(answer, post) }),
  objectFields: ["scores"],
};
