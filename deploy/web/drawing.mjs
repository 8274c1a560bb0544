// What the kinds of answer draw with. A context is a canvas's, in 2D.

/** Returns the colour of a class or a point, as red, green and blue. */
export function paletteColour(number) {
  const sector = ((number * 0.618 + 0.08) % 1) * 6;
  const saturation = Math.floor(number / 8) % 2 ? 1 : 0.65;
  const level = (turn) => Math.max(0, Math.min((turn + sector) % 6, 4 - ((turn + sector) % 6), 1));
  return [5, 3, 1].map((turn) => Math.round(255 * (1 - saturation * level(turn))));
}

export function textSize(context) {
  return Math.max(context.canvas.width, context.canvas.height) / 40;
}

/** Draws one line on a patch of that colour, moved if need be to lie inside the picture. */
export function drawCaption(context, x, y, text, colour) {
  const size = textSize(context);
  context.font = `${size}px system-ui, sans-serif`;
  const width = context.measureText(text).width + 0.4 * size;
  const left = Math.max(Math.min(x, context.canvas.width - width), 0);
  const top = Math.max(y - 1.25 * size, 0);
  context.fillStyle = `rgb(${colour})`;
  context.fillRect(left, top, width, 1.25 * size);
  context.fillStyle = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2] > 90 ? "black" : "white";
  context.fillText(text, left + 0.2 * size, top + 0.95 * size);
}
