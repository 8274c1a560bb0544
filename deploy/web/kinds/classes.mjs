// A classifier's answers: the best classes, with their scores.
import { scoredLabels } from "../drawing.mjs";

/** A binary logit is moved so that its threshold lies at 0.5. */
function decodeClasses([output], frame, post) {
  const logits = post.task === "binary" ? [Math.log(post.threshold / (1 - post.threshold)), output[0]] : [...output];
  const highest = logits.reduce((one, other) => Math.max(one, other));
  const powers = logits.map((logit) => Math.exp(logit - highest));
  const total = powers.reduce((one, other) => one + other);
  const best = [...powers.keys()].sort((one, other) => powers[other] - powers[one]).slice(0, post.top_k);
  return { labels: best.map((number) => post.classes[number]), scores: best.map((number) => powers[number] / total) };
}

export const CLASSES = {
  tasks: ["classification", "binary"],
  decode: decodeClasses,
  draw: (pen, answer, post) => pen.captionPhoto(scoredLabels(answer, post).slice(0, 1)),
  summarise: (answer, post) => ({ measure: "score", rows: scoredLabels(answer, post) }),
  objectFields: ["scores"],
};
