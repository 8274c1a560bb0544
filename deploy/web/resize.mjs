// OpenCV's INTER_AREA and INTER_LINEAR for 8-bit pixels, with its rounding. A canvas has other filters.
// A picture is {data, width, height, channels, stride, start}: RGB or RGBA bytes, which may be a part of larger ones.

const SLIVER = 1e-3; // of a source pixel: less is left out of an area
const FIXED_ONE = 2048; // linear weights are whole numbers out of this

function roundToEven(value) {
  const near = Math.round(value);
  return near - value === 0.5 && near % 2 ? near - 1 : near;
}

/** Returns, for each new pixel along an axis, the source pixels that it covers, and the share that each has in it. */
function areaTaps(from, to) {
  const scale = 1 / (to / from);
  return Array.from({ length: to }, (_, at) => {
    const begin = at * scale;
    const end = Math.min(begin + scale, from);
    const covered = (pixel) => Math.min(end, pixel + 1) - Math.max(begin, pixel);
    const first = Math.floor(begin) + (covered(Math.floor(begin)) > SLIVER ? 0 : 1);
    const weights = [];
    for (let pixel = first; covered(pixel) > SLIVER; pixel++) {
      weights.push(covered(pixel) / Math.min(scale, from - begin));
    }
    return { first, weights: Float32Array.from(weights) };
  });
}

function shrinkByArea({ data, width, height, channels, stride, start }, newHeight, newWidth) {
  const columns = areaTaps(width, newWidth);
  const resized = new Uint8ClampedArray(newHeight * newWidth * 3); // which rounds a half to even
  const sums = new Float32Array(newWidth * 3);
  const f32 = Math.fround;
  areaTaps(height, newHeight).forEach((rows, y) => {
    sums.fill(0);
    rows.weights.forEach((rowWeight, row) => {
      const rowStart = start + (rows.first + row) * stride;
      for (let x = 0; x < newWidth; x++) {
        const { first, weights } = columns[x];
        let red = 0, green = 0, blue = 0;
        for (let tap = 0, at = rowStart + first * channels; tap < weights.length; tap++, at += channels) {
          red = f32(red + f32(data[at] * weights[tap]));
          green = f32(green + f32(data[at + 1] * weights[tap]));
          blue = f32(blue + f32(data[at + 2] * weights[tap]));
        }
        sums[3 * x] += f32(red * rowWeight);
        sums[3 * x + 1] += f32(green * rowWeight);
        sums[3 * x + 2] += f32(blue * rowWeight);
      }
    });
    resized.set(sums, y * sums.length);
  });
  return resized;
}

/** Shrinks where each new pixel covers a whole number of source pixels. */
function shrinkByBlocks({ data, width, height, channels, stride, start }, newHeight, newWidth) {
  const down = height / newHeight;
  const across = width / newWidth;
  const share = Math.fround(1 / (down * across));
  const isHalved = down === 2 && across === 2; // only then is a half rounded up
  const resized = new Uint8ClampedArray(newHeight * newWidth * 3);
  for (let y = 0, out = 0; y < newHeight; y++) {
    for (let x = 0; x < newWidth; x++) {
      const corner = start + y * down * stride + x * across * channels;
      for (let channel = 0; channel < 3; channel++) {
        let sum = 0;
        for (let row = 0; row < down; row++) {
          for (let column = 0; column < across; column++) sum += data[corner + row * stride + column * channels + channel];
        }
        resized[out++] = isHalved ? (sum + 2) >> 2 : Math.fround(sum * share);
      }
    }
  }
  return resized;
}

/** Returns, for each new pixel along an axis, the source pixels on either side of it, and their weights. */
function linearTaps(from, to) {
  return Array.from({ length: to }, (_, at) => {
    const centre = Math.fround((at + 0.5) * (1 / (to / from)) - 0.5);
    const before = Math.floor(centre);
    const share = Math.fround(centre - before);
    return {
      before: Math.max(before, 0),
      after: Math.min(before + 1, from - 1),
      beforeWeight: roundToEven(Math.fround(1 - share) * FIXED_ONE),
      afterWeight: roundToEven(share * FIXED_ONE),
    };
  });
}

function enlarge({ data, width, height, channels, stride, start }, newHeight, newWidth) {
  const columns = linearTaps(width, newWidth);
  const resized = new Uint8ClampedArray(newHeight * newWidth * 3);
  let out = 0;
  for (const rows of linearTaps(height, newHeight)) {
    const upper = start + rows.before * stride;
    const lower = start + rows.after * stride;
    for (const { before, after, beforeWeight, afterWeight } of columns) {
      for (let channel = 0; channel < 3; channel++) {
        const left = before * channels + channel;
        const right = after * channels + channel;
        const above = (data[upper + left] * beforeWeight + data[upper + right] * afterWeight) >> 4;
        const below = (data[lower + left] * beforeWeight + data[lower + right] * afterWeight) >> 4;
        resized[out++] = (((above * rows.beforeWeight) >> 16) + ((below * rows.afterWeight) >> 16) + 2) >> 2;
      }
    }
  }
  return resized;
}

/** Returns dense RGB bytes of that size. */
export function resize(picture, height, width) {
  if (height > picture.height || width > picture.width) return enlarge(picture, height, width);
  const isWhole = picture.height % height === 0 && picture.width % width === 0;
  return (isWhole ? shrinkByBlocks : shrinkByArea)(picture, height, width);
}
