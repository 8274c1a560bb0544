// Boxes with keypoints.
import { paletteColour } from "../drawing.mjs";
import { boxAnswer, candidatesFromMaps, countObjects, drawBoxes, selectBoxes, sigmoid } from "./boxes.mjs";

const MIN_DRAWN_SCORE = 0.1; // the least score of a point that is drawn

/** A detector's maps are followed by as many that hold two offsets and a logit for each point. */
function decodeKeypoints(outputs, frame, post) {
  const kept = selectBoxes(candidatesFromMaps(outputs, post), frame, post);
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

function drawKeypoints(pen, answer, post) {
  drawBoxes(pen, answer, post);
  for (const points of answer.keypoints) {
    points.forEach(([x, y, score], number) => {
      if (score >= MIN_DRAWN_SCORE) pen.dot(x, y, paletteColour(number));
    });
  }
}

export const KEYPOINTS = {
  tasks: ["keypoints"],
  decode: decodeKeypoints,
  draw: drawKeypoints,
  summarise: countObjects,
  objectFields: ["scores", "boxes", "keypoints"],
};
