// Drawing labels over a picture, and the words for them.

import { element, paths } from "./elements.mjs";
import { progress } from "./server.mjs";

export const text = (tag, className, ...children) => element(tag, className, {}, ...children);

export function colourOf(label) {
  const place = progress.classes.findIndex(({ name }) => name === label);
  return `hsl(${(place * 222.5 + 29) % 360} 100% 74%)`;
}

export function button(label, key, onClick, className = "") {
  const made = text("button", className, label, ...(key ? [" ", text("kbd", "", key)] : []));
  made.type = "button";
  made.onclick = onClick;
  return made;
}

export const boxPath = ([x1, y1, x2, y2]) => [x1, y1, x2, y1, x2, y2, x1, y2, x1, y1];

/** Returns the SVG of some marks, for the part of a photo that `view` names. */
export function drawMarks([x1, y1, x2, y2], marks) {
  const groups = marks.map((mark) => {
    const lines = mark.paths.flatMap((path) =>
      path.length === 2 ? paths(path, true, "dot edge", "dot") : paths(path, false, "line edge", "line"),
    );
    const colour = mark.role ? {} : { colour: colourOf(mark.label) };
    return element("g", `mark ${mark.role ?? ""} ${mark.state ?? ""}`, colour, ...lines);
  });
  const svg = text("svg", "", ...groups);
  svg.setAttribute("viewBox", `${x1} ${y1} ${x2 - x1} ${y2 - y1}`);
  return svg;
}

export function pictureAddress(photo, view, side) {
  const query = { view, side: Math.ceil(side * devicePixelRatio), opening: progress.opening };
  return `pictures/${photo}?${new URLSearchParams(query)}`;
}

export const withScore = (label, score) => (score === null ? label : `${label} ${score.toFixed(2)}`);

export const whereFrom = ({ file, splits }) => (splits.length ? `${file}, in ${splits[0]}` : file);

export function describeDoubt({ kind, label, suggestion }) {
  if (kind === "missing") return `Add ${suggestion}?`;
  if (kind === "wrong_class") return `Rename ${label} to ${suggestion}?`;
  return kind === "bad_box" ? `Move ${label}?` : `Delete ${label}?`;
}
