// Drawing, dragging, naming and removing lines and zones, and showing their counts.
import { byId, call, drawing, element, paths, placeAt } from "./elements.mjs";

const TAP_PIXELS = 12; // on the screen: a pointer that moves less has tapped
const HINTS = { line: "Drag across the picture, or tap the line's two ends.", zone: "Tap each corner of the zone." };

export class Editor {
  size = null; // the frame's height and width
  revision = 0; // grows with each change, so that a reply from before it can be told
  #shapes = [];
  #shown = "";
  #sketch = null; // the shape that is being added
  #drag = null;
  #cards = new Map();

  constructor() {
    byId("add-line").onclick = () => this.#setSketch({ kind: "line", points: [] });
    byId("add-zone").onclick = () => this.#setSketch({ kind: "zone", points: [] });
    byId("finish").onclick = () => this.#finish();
    byId("cancel").onclick = () => this.#setSketch(null);
    const stage = byId("stage");
    stage.onpointerdown = (event) => this.#press(event);
    stage.onpointermove = (event) => this.#move(event);
    stage.onpointerup = (event) => this.#release(event);
    stage.onpointercancel = () => (this.#drag = null);
    addEventListener("keydown", ({ key }) => key === "Escape" && (this.#setSketch(null), byId("backdrop").classList.remove("enlarged")));
  }

  /** Shows the service's shapes and counts. What is being dragged stays under the pointer. */
  show(shapes, counts) {
    const geometry = JSON.stringify([this.size, shapes.map(({ key, name, points }) => [key, name, points])]);
    if (!this.#drag && geometry !== this.#shown) {
      this.#shapes = shapes.map((shape) => ({ ...shape, points: this.#inFrame(shape) }));
      this.#shown = geometry;
      this.#draw();
    }
    for (const [key, card] of this.#cards) {
      if (!shapes.some((shape) => shape.key === key)) card.remove(), this.#cards.delete(key);
    }
    for (const shape of shapes) this.#fillCard(this.#cards.get(shape.key) ?? this.#addCard(shape), shape, counts[shape.name] ?? {});
  }

  #inFrame({ points, size }) {
    return size && this.size ? points.map(([x, y]) => [(x * this.size[1]) / size[1], (y * this.size[0]) / size[0]]) : points;
  }

  #draw() {
    if (!this.size) return;
    const outlines = [];
    const labels = [];
    for (const shape of [...this.#shapes, ...(this.#sketch?.points.length ? [this.#sketch] : [])]) {
      const { kind, points, name } = shape;
      const middle = [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
      const outline = element("g", kind, {}, ...paths(points, kind === "zone", "line edge", "line", "grip"));
      outlines.push(Object.assign(outline, { grabs: { shape } }));
      const handle = (point, className, corner) => Object.assign(element("div", className, placeAt(point, this.size)), { grabs: { shape, corner } });
      if (name) labels.push(element("span", "caption", placeAt(points[0], this.size), name), handle(middle, "handle middle"));
      labels.push(...points.map((point, corner) => handle(point, "handle", corner)));
      if (kind === "line" && points.length === 2) {
        const turn = `${Math.atan2(points[1][1] - points[0][1], points[1][0] - points[0][0]) + Math.PI / 2}rad`;
        labels.push(element("span", "inwards", { turn, ...placeAt(middle, this.size) }, "in"));
      }
    }
    byId("drawn").replaceChildren(drawing(this.size, ...outlines), ...labels);
  }

  #setSketch(sketch) {
    this.#sketch = sketch;
    byId("stage").classList.toggle("drawing", Boolean(sketch));
    byId("add-line").hidden = byId("add-zone").hidden = Boolean(sketch);
    byId("cancel").hidden = !sketch;
    byId("finish").hidden = !(sketch?.kind === "zone" && sketch.points.length > 2);
    this.#say(sketch ? HINTS[sketch.kind] : "");
    this.#draw();
  }

  #say(text, isFailure = false) {
    Object.assign(byId("hint"), { textContent: text, className: isFailure ? "failed" : "" });
  }

  // The pointer.

  #pointAt({ clientX, clientY }) {
    const { left, top, width, height } = byId("picture").getBoundingClientRect();
    const within = (share, side) => Math.round(Math.min(Math.max(share, 0), 1) * side);
    return [within((clientX - left) / width, this.size[1]), within((clientY - top) / height, this.size[0])];
  }

  #isTap(from, to) {
    return (Math.hypot(from[0] - to[0], from[1] - to[1]) * byId("picture").clientWidth) / this.size[1] < TAP_PIXELS;
  }

  #press(event) {
    if (event.button) return;
    const grabs = event.target.grabs ?? event.target.parentNode.grabs;
    this.#drag = { ...grabs, from: this.#pointAt(event), points: grabs?.shape.points };
    byId("stage").setPointerCapture(event.pointerId);
  }

  #move(event) {
    if (!this.#drag) return;
    const { shape, corner, from, points } = this.#drag;
    const to = this.#pointAt(event);
    if (shape && corner === undefined) shape.points = points.map(([x, y]) => [x + to[0] - from[0], y + to[1] - from[1]]);
    else if (shape) shape.points = points.map((point, own) => (own === corner ? to : point));
    else if (this.#sketch?.kind === "line" && !this.#isTap(from, to)) this.#sketch.points = [from, to];
    this.#draw();
  }

  #release(event) {
    if (!this.#drag) return;
    const [{ shape, from, points }, to, sketch] = [this.#drag, this.#pointAt(event), this.#sketch];
    this.#drag = null;
    if (shape) return shape.points === points || this.#save(shape);
    if (!sketch) return this.#isTap(from, to) && byId("backdrop").classList.toggle("enlarged");
    if (sketch.points.length > 2 && this.#isTap(sketch.points[0], to)) return this.#finish();
    if (sketch.points.length && this.#isTap(from, to) && this.#isTap(sketch.points.at(-1), to)) return; // a double tap
    if (sketch.kind === "zone" || sketch.points.length < 2) sketch.points.push(to);
    return sketch.kind === "line" && sketch.points.length === 2 ? this.#finish() : this.#setSketch(sketch);
  }

  // The service.

  async #finish() {
    const sketch = this.#sketch;
    let number = 1;
    while (this.#shapes.some(({ name }) => name === `${sketch.kind} ${number}`)) number++;
    this.#setSketch(null);
    if (await this.#change("api/shapes", "POST", { ...sketch, name: `${sketch.kind} ${number}` })) {
      this.#say("It counts now. Name it on its card, and drag its points to move it.");
    }
  }

  #save({ key, name, kind, points }) {
    return this.#change(`api/shapes/${key}`, "PUT", { name, kind, points });
  }

  async #change(...request) {
    try {
      await call(...request);
      this.#say("");
      return true;
    } catch (error) {
      this.#say(error.message, true);
      return false;
    } finally {
      this.revision++;
      this.#shown = "";
    }
  }

  // The cards.

  #addCard({ key, kind }) {
    const card = byId("card").content.firstElementChild.cloneNode(true);
    const [input, swap, remove] = ["input", ".swap", ".remove"].map((selector) => card.querySelector(selector));
    const shape = () => this.#shapes.find((own) => own.key === key);
    input.onchange = () => this.#save(Object.assign(shape(), { name: input.value }));
    input.onkeydown = (event) => event.key === "Enter" && input.blur();
    swap.onclick = () => this.#save({ ...shape(), points: [...shape().points].reverse() });
    remove.onblur = () => (remove.textContent = "Remove");
    remove.onclick = () => (remove.textContent === "Remove" ? (remove.textContent = "Really?") : this.#change(`api/shapes/${key}`, "DELETE"));
    swap.hidden = kind !== "line";
    card.querySelector(".now").hidden = kind !== "zone";
    this.#cards.set(key, card);
    return byId("shapes").appendChild(card);
  }

  #fillCard(card, { name, inside }, labels) {
    const input = card.querySelector("input");
    if (document.activeElement !== input) input.value = name;
    const total = (way) => Object.values(labels).reduce((sum, count) => sum + count[way], 0);
    const rows = Object.entries(labels).map(([label, count]) => `${label}: ${count.in} in, ${count.out} out`);
    const texts = { in: total("in"), out: total("out"), inside: inside ?? 0, labels: rows.join("\n") };
    for (const [part, text] of Object.entries(texts)) card.querySelector(`.${part}`).textContent = text;
  }
}
