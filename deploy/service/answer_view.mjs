// Drawing a frame's answer over its picture.
import { byId, drawing, element, paths, placeAt } from "./elements.mjs";

const LEAST_POINT_SCORE = 0.1;
const idColour = (id) => `hsl(${((id * 0.618) % 1) * 240} 100% 70%)`; // never the magenta of lines and zones
const boxCorners = ([x1, y1, x2, y2]) => [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];

export function showAnswer({ answer, size }) {
  const outline = (corners, colour, ...more) => element("g", "mark", { colour }, ...paths(corners, true, "line edge", "line"), ...more);
  const marks = ((!answer.unusable && answer.regions) || []).map((box) => outline(boxCorners(box), "#ff6060"));
  const captions = [];
  (answer.boxes ?? []).forEach((box, row) => {
    const colour = idColour(answer.ids[row]);
    const points = (answer.keypoints?.[row] ?? []).filter((point) => point[2] >= LEAST_POINT_SCORE);
    const dots = points.flatMap(([x, y]) => paths([[x, y]], true, "dot edge", "dot"));
    marks.push(outline(answer.corners?.[row] ?? boxCorners(box), colour, ...dots));
    const text = `#${answer.ids[row]} ${answer.labels[row]} ${answer.scores[row].toFixed(2)}`;
    captions.push(element("span", "caption", { colour, ...placeAt(box, size) }, text));
  });
  byId("answer").replaceChildren(drawing(size, ...marks), ...captions);
}

/** Shows the steady verdict of a model with no boxes, and this frame's figures. */
export function showVerdict(verdict, answer) {
  const [words, figures] = byId("verdict").children;
  const scores = (answer.labels ?? []).slice(0, 3).map((label, row) => `${label} ${answer.scores?.[row]?.toFixed(2) ?? ""}`);
  byId("verdict").hidden = !verdict || "boxes" in answer;
  words.textContent = verdict;
  const anomaly = answer.unusable ? "check the lamp and the lens" : `anomaly ${answer.anomaly?.toFixed(2)}, where 1 is the threshold`;
  figures.textContent = "anomaly" in answer ? anomaly : scores.join(", ");
}
