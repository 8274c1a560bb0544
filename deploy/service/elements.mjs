// What the page's parts share. Every name from the service goes into the page as text.

export const byId = (id) => document.getElementById(id);

/** Returns a new element. `variables` are CSS's, without their dashes. */
export function element(tag, className = "", variables = {}, ...children) {
  const isSvg = ["svg", "g", "path"].includes(tag);
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  made.setAttribute("class", className);
  for (const [name, value] of Object.entries(variables)) made.style.setProperty(`--${name}`, value);
  made.append(...children);
  return made;
}

/** Returns the variables that put an element at a point of a frame of that height and width. */
export function placeAt([x, y], [height, width]) {
  const share = (value) => `${100 * Math.min(Math.max(value, 0), 1)}%`;
  return { x: share(x / width), y: share(y / height) };
}

export function drawing([height, width], ...parts) {
  const svg = element("svg", "", {}, ...parts);
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  return svg;
}

/** Returns a path for each of those classes, through the points. */
export function paths(points, isClosed, ...classNames) {
  return classNames.map((className) => {
    const path = element("path", className);
    path.setAttribute("d", `M${points.join(" ")}${isClosed ? "Z" : ""}`);
    return path;
  });
}

/** Returns the service's answer, or throws its reason. */
export async function call(address, method = "GET", content = undefined) {
  const body = content && { body: JSON.stringify(content), headers: { "Content-Type": "application/json" } };
  const response = await fetch(address, { method, ...body, signal: AbortSignal.timeout(20_000) }).catch(() => {
    throw new Error("The service doesn't answer.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
