// Every kind of answer. Each has the manifest's `tasks` that it decodes, and `decode(outputs, frame, post)`.
// It may have `draw(pen, answer, post)`, `summarise(answer, post)`, `mergeTilePredictions`, and the `objectFields`,
// `fingerprint` and `imageFields` of the test vectors.
import { ANOMALY } from "./anomaly.mjs";
import { BOXES } from "./boxes.mjs";
import { CLASSES } from "./classes.mjs";
import { INSTANCES } from "./instances.mjs";
import { KEYPOINTS } from "./keypoints.mjs";
import { MASKS } from "./masks.mjs";
import { QUERIES } from "./queries.mjs";
import { ROTATED } from "./rotated.mjs";
import { TAGS } from "./tags.mjs";

/** The outputs as they are, by name. A decoder of the user's own is Python, so its bundle gives these too. */
const RAW = {
  tasks: ["raw", "custom"],
  decode: (outputs, frame, post) => ({ outputs: Object.fromEntries(post.outputs.map(({ name }, n) => [name, outputs[n]])) }),
};

export const KINDS = [RAW, CLASSES, BOXES, KEYPOINTS, MASKS, TAGS, ROTATED, INSTANCES, ANOMALY, QUERIES];
