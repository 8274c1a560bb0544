// What the page shows: a status, the picture with its shapes, and a table. Names are set as text, never as markup.

const MAX_SIDE = 4096; // of the preview and the canvas, which every graphics chip can hold
const HIDDEN_TAB_MILLISECONDS = 200; // a hidden tab is never painted

let shown = null; // the model, its answer, the photo's size and a bitmap of it

export function element(id) {
  return document.getElementById(id);
}

/** Resolves once the browser has shown what changed, since the model then keeps it busy. */
export function nextPaint() {
  return new Promise((resolve) => {
    requestAnimationFrame(() => setTimeout(resolve));
    setTimeout(resolve, HIDDEN_TAB_MILLISECONDS);
  });
}

/** `className` is "busy", "passed", "failed" or none. */
export function showStatus(text, className = "") {
  const status = element("status");
  status.className = className;
  if (status.textContent !== text) status.textContent = text; // a screen reader says it at each change
}

function replaceShown(next) {
  shown?.preview.close();
  shown = next;
  element("hint").hidden = Boolean(shown);
  element("picture").hidden = element("result").hidden = !shown;
}

export function clearAnswer() {
  replaceShown(null);
  element("enlarge").checked = false;
  for (const id of ["answers", "measure", "note", "time", "json"]) element(id).replaceChildren();
}

export async function showAnswer({ model, photo, answer, milliseconds }, signal) {
  const { width, height } = photo;
  const scale = Math.min(MAX_SIDE / Math.max(width, height), 1);
  const [resizeWidth, resizeHeight] = [width, height].map((side) => Math.ceil(side * scale));
  const preview = await createImageBitmap(photo, { resizeWidth, resizeHeight, resizeQuality: "medium" });
  signal.throwIfAborted();
  replaceShown({ model, answer, size: { width, height }, preview });
  element("picture").style.setProperty("--aspect", width / height);
  showStatus(answer.labels?.length === 0 ? "Nothing found." : "");
  showSummary(model.summarise(answer));
  element("time").textContent = `${milliseconds.toFixed(0)} ms for ${width} × ${height} pixels. Click the picture to enlarge it.`;
  element("json").textContent = JSON.stringify(answer, (_, value) => (ArrayBuffer.isView(value) ? `${value.length} values` : value));
  if (!answer.labels) element("json").parentElement.open = true; // raw outputs have nothing else to show
  drawShown();
}

function showSummary({ measure, rows, note = "" }) {
  element("measure").textContent = measure;
  element("note").textContent = note;
  element("summary").hidden = !rows.length;
  element("answers").replaceChildren(...rows.map(tableRow));
}

function tableRow({ label, colour, figure }) {
  const row = document.createElement("tr");
  const name = Object.assign(document.createElement("span"), { className: "swatch", textContent: label });
  name.style.setProperty("--colour", `rgb(${colour})`);
  row.insertCell().append(name);
  row.insertCell().textContent = figure;
  return row;
}

/** The canvas has a pixel for each of the screen's, whatever the photo's size. */
function drawShown() {
  if (!shown) return;
  const canvas = element("view");
  const { width, height } = canvas.getBoundingClientRect();
  const scale = Math.min(devicePixelRatio, MAX_SIDE / Math.max(width, height));
  [canvas.width, canvas.height] = [width, height].map((side) => Math.max(Math.round(side * scale), 1));
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(shown.preview, 0, 0, canvas.width, canvas.height);
  shown.model.draw(context, shown.answer, shown.size);
}

new ResizeObserver(drawShown).observe(element("view"));
addEventListener("keydown", ({ key }) => {
  if (key === "Escape") element("enlarge").checked = false;
});
