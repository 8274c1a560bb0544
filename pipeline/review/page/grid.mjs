// The grid of cards. Only the rows in sight are in the page, however many there are.

import { byId, element } from "./elements.mjs";
import { boxPath, describeDoubt, drawMarks, pictureAddress, text, whereFrom, withScore } from "./marks.mjs";
import { get } from "./server.mjs";

const LINE = 18; // pixels, of a caption
const FRAME = 16; // around a card's picture and captions
const LAYOUTS = {
  crops: { width: 140, aspect: 1, lines: 1 },
  photos: { width: 280, aspect: 4 / 3, lines: 1 },
  doubts: { width: 250, aspect: 1, lines: 4 },
};

export class Grid {
  ids = [];
  selected = new Set();
  focus = 0;
  #anchor = 0;
  #layout = LAYOUTS.crops;
  #shown = new Map(); // the element of each card in sight, by its id
  #box = byId("grid");

  constructor(onOpen, onChange, onError) {
    Object.assign(this, { onOpen, onChange, onError });
    this.#box.onscroll = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(this.#box);
  }

  /** The cards that a decision is about. */
  get targets() {
    return this.selected.size ? this.ids.filter((id) => this.selected.has(id)) : this.ids.slice(this.focus, this.focus + 1);
  }

  /** Shows other cards. If they are of the same group, the focus stays on its card, or goes to the next that is left. */
  show(ids, layout, isSameGroup) {
    const present = new Set(ids);
    const next = isSameGroup ? this.ids.slice(this.focus).find((id) => present.has(id)) : ids[0];
    this.focus = this.#anchor = Math.max(next === undefined && this.ids.length ? ids.length - 1 : ids.indexOf(next), 0);
    this.selected = new Set(isSameGroup ? [...this.selected].filter((id) => present.has(id)) : []);
    this.ids = ids;
    this.#layout = LAYOUTS[layout];
    if (!isSameGroup) this.#box.scrollTop = 0;
    return this.#draw(true);
  }

  focusOn(index, extend = false) {
    this.focus = Math.min(Math.max(index, 0), Math.max(this.ids.length - 1, 0));
    if (extend) {
      const ends = [this.#anchor, this.focus].sort((a, b) => a - b);
      this.selected = new Set(this.ids.slice(ends[0], ends[1] + 1));
    } else this.#anchor = this.focus;
    this.reveal();
  }

  reveal() {
    const { columns, height } = this.#measure();
    const top = Math.floor(this.focus / columns) * height;
    this.#box.scrollTop = Math.max(Math.min(this.#box.scrollTop, top), top + height - this.#box.clientHeight);
    this.#draw();
    this.onChange();
  }

  toggle() {
    const id = this.ids[this.focus];
    if (id !== undefined && !this.selected.delete(id)) this.selected.add(id);
    this.reveal();
  }

  select(ids) {
    this.selected = new Set(ids);
    this.#draw();
    this.onChange();
  }

  /** Moves the focus if the key is one for that, and returns whether it was. */
  navigate({ key, shiftKey }) {
    const { columns, height } = this.#measure();
    const page = columns * Math.max(Math.floor(this.#box.clientHeight / height), 1);
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, PageUp: -page, PageDown: page };
    const step = { ...steps, Home: -Infinity, End: Infinity }[key];
    if (step) this.focusOn(this.focus + step, shiftKey);
    return Boolean(step);
  }

  #measure() {
    const columns = Math.max(Math.floor(this.#box.clientWidth / this.#layout.width), 1);
    const width = Math.floor(this.#box.clientWidth / columns);
    const picture = Math.round(Math.min(width - FRAME, 1.5 * this.#layout.width) / this.#layout.aspect);
    return { columns, width, picture, height: picture + LINE * this.#layout.lines + FRAME };
  }

  async #draw(refill = false) {
    if (this.#box.hidden) return;
    const { columns, width, picture, height } = this.#measure();
    const sizes = { "--card-width": width, "--card-height": height, "--picture-height": picture };
    for (const [name, pixels] of Object.entries({ ...sizes, height: Math.ceil(this.ids.length / columns) * height })) {
      byId("cards").style.setProperty(name, `${pixels}px`);
    }
    const first = Math.max(Math.floor(this.#box.scrollTop / height) - 1, 0) * columns;
    const inSight = this.ids.slice(first, first + (Math.ceil(this.#box.clientHeight / height) + 3) * columns);
    for (const [id, card] of this.#shown) {
      if (inSight.includes(id)) continue;
      for (const image of card.querySelectorAll("img")) image.removeAttribute("src"); // which ends its request
      card.remove();
      this.#shown.delete(id);
    }
    const toFill = inSight.filter((id) => refill || !this.#shown.has(id));
    inSight.forEach((id, offset) => {
      const index = first + offset;
      const card = this.#shown.get(id) ?? this.#addCard(id);
      card.style.setProperty("--left", `${(index % columns) * width}px`);
      card.style.setProperty("--top", `${Math.floor(index / columns) * height}px`);
      card.classList.toggle("focused", index === this.focus);
      card.ariaSelected = this.selected.has(id);
    });
    const cards = toFill.length ? await get("cards", { ids: toFill }).catch((error) => this.onError(error) ?? []) : [];
    for (const about of cards) if (this.#shown.has(about.id)) fillCard(this.#shown.get(about.id), about, width);
  }

  #addCard(id) {
    const card = text("div", "card", text("div", "frame"));
    card.role = "option";
    card.dataset.id = id;
    card.onclick = ({ shiftKey }) => {
      this.focusOn(this.ids.indexOf(id), shiftKey);
      if (!shiftKey) this.toggle();
    };
    card.ondblclick = () => this.onOpen();
    this.#shown.set(id, card);
    return byId("cards").appendChild(card);
  }
}

function fillCard(card, about, width) {
  const content = JSON.stringify(about);
  if (card.content === content) return; // its picture would load again
  card.content = content;
  const frame = text("div", "frame", panel(about, about.view, about.marks, width));
  const file = (name) => text("p", "file", text("bdi", "", name));
  const verdict = about.verdict === "open" ? "" : `${about.verdict}: `;
  let lines = [text("p", "", verdict, withScore(about.label, about.score ?? null))];
  if (about.kind) {
    const question = text("p", "", text("b", "", describeDoubt(about)));
    lines = [question, text("p", "", verdict, `score ${about.score.toFixed(2)}`), file(whereFrom(about)), file(about.labelFile)];
    const whole = [0, 0, about.size[1], about.size[0]];
    const where = [{ paths: [boxPath(about.view)], role: "where" }];
    if (about.box) lines.push(panel(about, whole, where, width / 2, "locator"));
  } else if (about.label === undefined) {
    const tags = about.marks.filter((mark) => !mark.box).map((mark) => mark.label);
    lines = [tags.length || verdict ? text("p", "", verdict, tags.join(", ") || about.file) : file(about.file)];
  }
  card.title = about.kind ? `${whereFrom(about)}\n${about.labelFile}` : about.file;
  card.classList.toggle("deleted", about.verdict === "deleted");
  card.replaceChildren(frame, ...lines);
}

function panel({ photo, file }, view, marks, side, className = "") {
  const image = Object.assign(new Image(), { src: pictureAddress(photo, view, side), alt: file, draggable: false });
  const aspect = (view[2] - view[0]) / (view[3] - view[1]);
  return element("div", `panel ${className}`, { aspect }, image, drawMarks(view, marks));
}
