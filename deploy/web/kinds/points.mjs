// Boxes with keypoints.
import { hue, textSize } from "../paint.mjs";
import { bestBoxes, boxAnswer, drawBoxes, mapCandidates, sigmoid } from "./boxes.mjs";

const SHOWN_POINT = 0.1; // the least score of a point that is drawn

/** A detector's maps are followed by as many that hold two offsets and a logit for each point. */
function decodePoints(outputs, frame, post) {
  const kept = bestBoxes(mapCandidates(outputs, post), frame, post);
  const keypoints = kept.map(({ box: [x1, y1, x2, y2], level, cell }) => {
    const map = outputs[post.strides.length + level];
    const cells = map.length / (3 * post.points.length);
    return post.points.map((_, point) => {
      const [across, down, logit] = [0, 1, 2].map((row) => map[(3 * point + row) * cells + cell]);
      return [...frame.toPhoto((x1 + x2) / 2 + across * (x2 - x1), (y1 + y2) / 2 + down * (y2 - y1)), sigmoid(logit)];
    });
  });
  return { ...boxAnswer(kept, post), keypoints };
}

function drawPoints(pen, answer, post) {
  drawBoxes(pen, answer, post);
  for (const points of answer.keypoints) {
    points.forEach(([x, y, score], number) => {
      if (score < SHOWN_POINT) return;
      pen.fillStyle = `rgb(${hue(number)})`;
      pen.beginPath();
      pen.arc(x, y, textSize(pen) / 4, 0, 2 * Math.PI);
      pen.fill();
    });
  }
}

export const POINTS = {
  tasks: ["keypoints"],
  decode: decodePoints,
  draw: drawPoints,
  objectFields: ["scores", "boxes", "keypoints"],
};
