// Boxes from queries, each of which looks for one object, so that there is no NMS.
import { classThresholds } from "../thresholds.mjs";
import { BOXES, boxAnswer, sigmoid, topCandidates } from "./boxes.mjs";

function decodeQueries([relativeBoxes, values], frame, post) {
  const [[inputHeight, inputWidth], count] = [frame.inputSize, post.classes.length];
  const isExclusive = post.task === "exclusive_queries";
  const thresholds = classThresholds(post);
  const candidates = [];
  for (let query = 0; query < relativeBoxes.length / 4; query++) {
    const [x, y, width, height] = relativeBoxes.subarray(4 * query, 4 * query + 4);
    const edges = [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
    const box = edges.map((edge, side) => edge * (side % 2 ? inputHeight : inputWidth));
    const queryValues = values.subarray(query * count, (query + 1) * count);
    const best = queryValues.indexOf(Math.max(...queryValues));
    queryValues.forEach((value, label) => {
      const score = isExclusive ? Math.exp(value) : sigmoid(value);
      if (score >= thresholds[label] && (label === best || !isExclusive)) candidates.push({ label, score, box });
    });
  }
  return boxAnswer(topCandidates(candidates, frame, post).slice(0, post.max_detections), post);
}

export const QUERIES = { ...BOXES, tasks: ["queries", "exclusive_queries"], decode: decodeQueries };
