// A whole photo, in which objects are selected, and boxes are drawn, moved and resized.

import { byId, element, placeAt } from "./elements.mjs";
import { boxPath, button, colourOf, describeDoubt, drawMarks, pictureAddress, text, whereFrom, withScore } from "./marks.mjs";
import { progress } from "./server.mjs";

const GRIP = 8; // screen pixels, within which an edge is taken hold of
const MIN_DRAG = 4;
const MAX_ZOOM = 8;
const STATUSES = { "model-labelled": "Model-labelled, until you pass it", passed: "Passed", "left out": "Left out" };

export class PhotoView {
  photo = null; // as the server describes it
  selected = null; // an object's id
  #zoom = 1;
  #drag = null;
  #stage = byId("stage");

  /** `decide(action, id, fields)` sends a decision, `onBox(box)` takes a new box, and `onChange()` a new selection. */
  constructor(decide, onBox, onChange) {
    Object.assign(this, { decide, onBox, onChange });
    this.#stage.onpointerdown = (event) => this.#press(event);
    this.#stage.onpointermove = (event) => this.#pull(event);
    this.#stage.onpointerup = () => this.#release();
    this.#stage.onpointercancel = () => (this.#drag = null);
  }

  get object() {
    return this.photo?.objects.find(({ id }) => id === this.selected);
  }

  get #kept() {
    return this.photo.objects.filter(({ verdict, box }) => box && verdict !== "deleted");
  }

  show(photo) {
    if (photo.photo !== this.photo?.photo) this.#zoom = 1;
    this.photo = photo;
    if (!this.object) this.selected = null;
    this.zoomBy(1);
    this.#draw();
  }

  select(id) {
    this.selected = id;
    this.#draw();
    this.onChange();
  }

  /** Selects the next object, and none after the last. */
  selectNext(step) {
    const ids = [null, ...this.photo.objects.map(({ id }) => id)];
    this.select(ids.at((ids.indexOf(this.selected) + step) % ids.length));
    if (this.#zoom > 1) this.zoomBy(1);
  }

  zoomBy(factor) {
    const [height, width] = this.photo.size;
    const backdrop = byId("backdrop");
    const [x1, y1, x2, y2] = this.object?.box ?? [0, 0, width, height];
    this.#zoom = Math.min(Math.max(this.#zoom * factor, 1), MAX_ZOOM);
    this.#stage.style.setProperty("--aspect", width / height);
    this.#stage.style.setProperty("--zoom", this.#zoom);
    const address = pictureAddress(this.photo.photo, [0, 0, width, height], Math.max(innerWidth, innerHeight) * this.#zoom);
    if (byId("picture").getAttribute("src") !== address) Object.assign(byId("picture"), { src: address, alt: this.photo.file });
    if (factor === 1 && !this.object) return;
    const scale = this.#stage.clientWidth / width;
    backdrop.scrollTo((scale * (x1 + x2) - backdrop.clientWidth) / 2, (scale * (y1 + y2) - backdrop.clientHeight) / 2);
  }

  /** Returns the selected box after an arrow key: moved or, with `resizes`, with its right or bottom edge moved. */
  nudged([right, down], resizes) {
    const step = Math.max(Math.round((2 * this.photo.size[1]) / this.#stage.clientWidth), 1);
    return this.object.box.map((value, edge) => (resizes && edge < 2 ? value : value + step * (edge % 2 ? down : right)));
  }

  #point({ clientX, clientY }) {
    const { left, top, width } = this.#stage.getBoundingClientRect();
    const scale = this.photo.size[1] / width;
    return { x: (clientX - left) * scale, y: (clientY - top) * scale, scale };
  }

  /** Returns the object under the pointer, and which of its four edges a drag there would move. */
  #grip({ x, y, scale }) {
    const area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
    const reach = GRIP * scale;
    const near = this.#kept.filter(({ box }) => x > box[0] - reach && y > box[1] - reach && x < box[2] + reach && y < box[3] + reach);
    const object = near.sort((a, b) => area(a) - area(b))[0];
    const own = near.find(({ id, isMovable }) => id === this.selected && isMovable);
    if (!own) return { object };
    // A small box keeps a middle to be moved by.
    const inward = (edge) => Math.min(reach, (own.box[(edge % 2) + 2] - own.box[edge % 2]) / 4);
    const edges = [x < own.box[0] + inward(0), y < own.box[1] + inward(1), x > own.box[2] - inward(2), y > own.box[3] - inward(3)];
    return { object, edges: edges.includes(true) ? edges : [true, true, true, true] };
  }

  #press(event) {
    if (event.button) return;
    const start = this.#point(event);
    this.#drag = { start, ...this.#grip(start), box: null };
    this.#stage.setPointerCapture(event.pointerId);
  }

  // Only the selected box is moved, so that a new one can be drawn inside any other.
  #pull(event) {
    const { x, y, scale } = this.#point(event);
    if (!this.#drag) {
      const { edges } = this.#grip({ x, y, scale });
      const direction = edges && ["", "n", "s"][edges[1] + 2 * edges[3]] + ["", "w", "e"][edges[0] + 2 * edges[2]];
      this.#stage.style.cursor = !edges ? "" : edges.includes(false) ? `${direction}-resize` : "move";
      return;
    }
    const { start, edges, box } = this.#drag;
    if (!box && Math.hypot(x - start.x, y - start.y) < MIN_DRAG * scale) return;
    const shift = [x - start.x, y - start.y];
    if (edges) this.#drag.box = this.object.box.map((value, edge) => value + edges[edge] * shift[edge % 2]);
    else if (progress.canAddBoxes) this.#drag.box = [start.x, start.y, x, y];
    this.#draw();
  }

  #release() {
    const drag = this.#drag;
    this.#drag = null;
    if (!drag) return;
    if (!drag.box) this.select(drag.object?.id ?? null);
    else if (drag.edges) this.decide("move", this.selected, { box: drag.box });
    else this.onBox(drag.box);
  }

  #draw() {
    const { size, doubts } = this.photo;
    const dragged = this.#drag?.box;
    const objects = this.#kept.map((object) => {
      const isSelected = object.id === this.selected;
      const moved = isSelected && dragged && this.#drag.edges ? { box: dragged, paths: [boxPath(dragged)] } : {};
      const isDraft = object.verdict === "open" && this.photo.status === "model-labelled";
      return { ...object, ...moved, state: isSelected ? "selected" : isDraft ? "open" : "" };
    });
    const others = doubts.flatMap(({ marks }) => marks);
    if (dragged && !this.#drag.edges) others.push({ paths: [boxPath(dragged)], role: "doubted" });
    const captions = objects.map(({ label, box }) => element("span", "caption", { ...placeAt(box, size), colour: colourOf(label) }, label));
    const box = objects.find(({ id, isMovable }) => id === this.selected && isMovable)?.box;
    const corners = box ? [0, 2].flatMap((x) => [1, 3].map((y) => [box[x], box[y]])) : [];
    const handles = corners.map((corner) => element("span", "handle", placeAt(corner, size)));
    byId("drawn").replaceChildren(drawMarks([0, 0, size[1], size[0]], [...objects, ...others]), ...captions, ...handles);
    this.#stage.classList.toggle("can-add", progress.canAddBoxes);
    if (!this.#drag) byId("about").replaceChildren(...this.#describe());
  }

  #describe() {
    const { photo } = this;
    const doubts = photo.doubts.map((doubt) => {
      const take = button("Yes", "", () => this.decide("accept", doubt.id));
      take.disabled = !doubt.canBeTaken;
      const choices = text("div", "choices", take, button("No", "", () => this.decide("keep", doubt.id)));
      return text("div", "doubt", text("p", "", text("b", "", describeDoubt(doubt))), choices);
    });
    const rows = photo.objects.map(({ id, label, score, verdict }) => {
      const name = withScore(label, score) + (["accepted", "changed"].includes(verdict) ? " ✓" : "");
      const row = button(name, "", () => this.select(id === this.selected ? null : id), `row ${verdict}`);
      row.style.setProperty("--colour", colourOf(label));
      row.ariaPressed = id === this.selected;
      return row;
    });
    const lines = [whereFrom(photo), photo.status === "own" || photo.doubts.length ? `Labels: ${photo.labelFile}` : ""];
    const status = text("p", photo.status === "passed" ? "passed" : "", text("b", "", STATUSES[photo.status] ?? ""));
    return [...lines.map((line) => text("p", "", line)), status, ...doubts, ...rows];
  }
}
