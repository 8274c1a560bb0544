// Boxes from queries, each of which looks for one object, so that there is no NMS.
import { BOXES, boxAnswer, rankedInPhoto, sigmoid } from "./boxes.mjs";

function decodeQueries([shares, values], frame, post) {
  const [[inputHeight, inputWidth], count] = [frame.inputSize, post.classes.length];
  const isExclusive = post.task === "exclusive_queries";
  const found = [];
  for (let query = 0; query < shares.length / 4; query++) {
    const [x, y, width, height] = shares.subarray(4 * query, 4 * query + 4);
    const edges = [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
    const box = edges.map((edge, side) => edge * (side % 2 ? inputHeight : inputWidth));
    const own = values.subarray(query * count, (query + 1) * count);
    const best = own.indexOf(Math.max(...own));
    own.forEach((value, label) => {
      const score = isExclusive ? Math.exp(value) : sigmoid(value);
      if (score >= post.score_threshold && (label === best || !isExclusive)) found.push({ label, score, box });
    });
  }
  return boxAnswer(rankedInPhoto(found, frame, post).slice(0, post.max_detections), post);
}

export const QUERIES = { ...BOXES, tasks: ["queries", "exclusive_queries"], decode: decodeQueries };
