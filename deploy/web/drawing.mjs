// What the kinds of answer draw with. They give places in the photo's pixels; lines and text are sized for the screen.
import { boxArea, boxIntersection, clip } from "./iou.mjs";

const [TEXT_SIZE, CAPTION_HEIGHT, CAPTION_PADDING, LINE_WIDTH, DOT_RADIUS] = [12, 16, 3, 2, 3]; // in CSS pixels
const ASSUMED_SIDE = 800; // CSS pixels, of a canvas that is not on a page
const MAX_COVERED = 0.1; // the share of an object's box that captions may hide

/** Returns the colour of a class or a point, as red, green and blue. */
export function paletteColour(number) {
  const sector = ((number * 0.618 + 0.08) % 1) * 6;
  const saturation = Math.floor(number / 8) % 2 ? 1 : 0.65;
  const level = (turn) => Math.max(0, Math.min((turn + sector) % 6, 4 - ((turn + sector) % 6), 1));
  return [5, 3, 1].map((turn) => Math.round(255 * (1 - saturation * level(turn))));
}

export function classColour(label, post) {
  return paletteColour(post.classes.indexOf(label));
}

/** Returns each of an answer's labels with its colour, and its score as text. */
export function scoredLabels({ labels, scores }, post) {
  return labels.map((label, n) => ({ label, colour: classColour(label, post), figure: scores[n].toFixed(2) }));
}

/** Draws on the 2D context of a canvas that a photo of that width and height fills, at any scale. */
export class Pen {
  constructor(context, [width, height]) {
    const { canvas } = context;
    const shownWidth = canvas.clientWidth || (ASSUMED_SIDE * canvas.width) / Math.max(canvas.width, canvas.height);
    this.context = context;
    this.photo = { width, height };
    this.toCanvas = new DOMMatrix().scale(canvas.width / width, canvas.height / height);
    this.unit = Math.max(canvas.width / shownWidth, 1); // the canvas's pixels in one CSS pixel
  }

  outline(corners, colour) {
    const path = this.#placed(new Path2D(`M${corners.join(" ")}Z`));
    // A dark edge keeps a line visible on a photo of its own colour.
    for (const [strokeStyle, width] of [["rgba(0, 0, 0, 0.5)", LINE_WIDTH + 1], [`rgb(${colour})`, LINE_WIDTH]]) {
      Object.assign(this.context, { strokeStyle, lineWidth: width * this.unit, lineJoin: "round" }).stroke(path);
    }
  }

  box([x1, y1, x2, y2], colour) {
    this.outline([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], colour);
  }

  dot(x, y, colour) {
    const path = new Path2D();
    path.arc(x * this.toCanvas.a, y * this.toCanvas.d, DOT_RADIUS * this.unit, 0, 2 * Math.PI);
    Object.assign(this.context, { fillStyle: `rgb(${colour})`, strokeStyle: "black", lineWidth: this.unit / 2 });
    this.context.fill(path);
    this.context.stroke(path);
  }

  fill(path, colour, opacity) {
    Object.assign(this.context, { fillStyle: `rgba(${colour}, ${opacity})` }).fill(this.#placed(path));
  }

  /** Tints each of the photo's pixels, which `values` lists row by row, with the RGBA bytes that the palette has for it. */
  tint(values, palette) {
    const { width, height } = this.context.canvas;
    const tint = new ImageData(width, height);
    const [pixels, colours] = [tint.data, Uint8Array.from(palette.flat())].map(({ buffer }) => new Uint32Array(buffer));
    const columns = Int32Array.from({ length: width }, (_, x) => (x + 0.5) / this.toCanvas.a);
    for (let y = 0; y < height; y++) {
      const row = Math.floor((y + 0.5) / this.toCanvas.d) * this.photo.width;
      for (let x = 0; x < width; x++) pixels[y * width + x] = colours[values[row + columns[x]]];
    }
    const layer = new OffscreenCanvas(width, height);
    layer.getContext("2d").putImageData(tint, 0, 0);
    this.context.drawImage(layer, 0, 0);
  }

  /** Lists captions, each {label, figure, colour}, down from the top left corner. */
  captionPhoto(captions) {
    captions.forEach((caption, n) => this.#write(caption, this.#captionPatch(caption, 0, n * (CAPTION_HEIGHT + 1) * this.unit)));
  }

  /** Puts each caption, best first, by its object's box. One that would hide an object or another caption is left out. */
  captionObjects(captions, photoBoxes) {
    const boxes = photoBoxes.map((box) => box.map((edge, side) => edge * (side % 2 ? this.toCanvas.d : this.toCanvas.a)));
    const coverable = boxes.map((box) => MAX_COVERED * boxArea(box));
    const [patches, height] = [[], CAPTION_HEIGHT * this.unit];
    const overlap = (one, other) => boxArea(boxIntersection(one, other));
    const isFree = (patch) => !patches.some((other) => overlap(patch, other)) && boxes.every((box, n) => overlap(patch, box) <= coverable[n]);
    boxes.forEach(([left, top, , bottom], n) => {
      const patch = [top - height, bottom, top].map((y) => this.#captionPatch(captions[n], left - this.unit, y)).find(isFree);
      if (!patch) return;
      patches.push(patch);
      boxes.forEach((box, other) => (coverable[other] -= overlap(patch, box)));
      this.#write(captions[n], patch);
    });
  }

  #placed(path) {
    const placed = new Path2D();
    placed.addPath(path, this.toCanvas);
    return placed;
  }

  /** Returns the box on the canvas that a caption takes there, moved if need be to lie inside it. */
  #captionPatch({ label, figure }, x, y) {
    const { context, unit } = this;
    context.font = `${TEXT_SIZE * unit}px system-ui, sans-serif`;
    const [width, height] = [context.measureText(`${label} ${figure}`).width + 2 * CAPTION_PADDING * unit, CAPTION_HEIGHT * unit];
    const left = Math.round(Math.max(Math.min(x, context.canvas.width - width), 0));
    const top = Math.round(clip(y, 0, context.canvas.height - height));
    return [left, top, left + width, top + height];
  }

  #write({ label, figure, colour }, [x1, y1, x2, y2]) {
    const { context, unit } = this;
    Object.assign(context, { fillStyle: `rgb(${colour})` }).fillRect(x1, y1, x2 - x1, y2 - y1);
    const isLight = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2] > 128;
    Object.assign(context, { fillStyle: isLight ? "black" : "white", textAlign: "left", textBaseline: "alphabetic" });
    context.fillText(`${label} ${figure}`, x1 + CAPTION_PADDING * unit, y1 + TEXT_SIZE * unit);
  }
}
