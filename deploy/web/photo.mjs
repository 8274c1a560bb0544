// Reading a photo's pixels as Python does: upright, with no colour profile applied, and with transparency ignored.
import { BundleError } from "./files.mjs";
import { readHeader } from "./headers.mjs";

const MAX_MEGAPIXELS = 100; // the default of DATA.MAX_MEGAPIXELS
const MAX_CANVAS_SIDE = 4096; // past a browser's own limit, a canvas stays blank and says nothing
const AS_STORED = { colorSpaceConversion: "none", premultiplyAlpha: "none" };
const UNREADABLE = "not a readable image. JPEG, PNG, WebP, AVIF, GIF and BMP work; convert any other, such as TIFF or HEIC, to PNG or JPEG.";
const TRANSPARENT_WHITE_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP4//8/AwAI/AL+eMSysAAAAABJRU5ErkJggg==";

let reader = null; // one canvas serves every frame

/** Returns the width and height of an image, canvas or video, whatever size it is shown at. */
export function naturalSize(source) {
  return [
    source.videoWidth ?? source.naturalWidth ?? source.displayWidth ?? source.width,
    source.videoHeight ?? source.naturalHeight ?? source.displayHeight ?? source.height,
  ];
}

function requireUsableSize(width, height, maxMegapixels) {
  if (!(width > 0 && height > 0)) throw new BundleError("the image has no pixels; has it loaded?");
  if (width * height > maxMegapixels * 1e6) {
    throw new BundleError(`${width}x${height} is over ${maxMegapixels} megapixels. Use a smaller copy.`);
  }
}

/** Returns the ImageData of whatever a canvas can draw, over a background colour if one is given. */
function canvasPixels(source, maxMegapixels, background) {
  const [width, height] = naturalSize(source);
  requireUsableSize(width, height, maxMegapixels);
  reader ??= new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const readTile = (left, top) => {
    const tile = { width: Math.min(width - left, MAX_CANVAS_SIDE), height: Math.min(height - top, MAX_CANVAS_SIDE) };
    Object.assign(reader.canvas, tile);
    if (background) Object.assign(reader, { fillStyle: `rgb(${background})` }).fillRect(0, 0, tile.width, tile.height);
    reader.drawImage(source, -left, -top, width, height);
    return reader.getImageData(0, 0, tile.width, tile.height);
  };
  try {
    return Math.max(width, height) <= MAX_CANVAS_SIDE ? readTile(0, 0) : joinTiles(width, height, readTile);
  } catch (error) {
    reader = null; // an image from another site leaves a canvas unreadable for good
    throw error;
  }
}

function joinTiles(width, height, readTile) {
  const pixels = new ImageData(width, height);
  for (let top = 0; top < height; top += MAX_CANVAS_SIDE) {
    for (let left = 0; left < width; left += MAX_CANVAS_SIDE) {
      const tile = readTile(left, top);
      for (let y = 0; y < tile.height; y++) {
        pixels.data.set(tile.data.subarray(4 * y * tile.width, 4 * (y + 1) * tile.width), 4 * ((top + y) * width + left));
      }
    }
  }
  return pixels;
}

function isOpaque({ data }) {
  for (let at = 3; at < data.length; at += 4) if (data[at] !== 255) return false;
  return true;
}

/** Returns a bitmap's colours without its alpha. A canvas multiplies the two, which loses colours; a VideoFrame doesn't. */
async function unmultipliedPixels(bitmap) {
  const frame = new VideoFrame(bitmap, { timestamp: 0 });
  try {
    const pixels = new ImageData(frame.visibleRect.width, frame.visibleRect.height);
    const { data } = pixels;
    await frame.copyTo(data);
    const isBgr = frame.format.startsWith("BGR");
    for (let at = 0; at < data.length; at += 4) {
      if (isBgr) [data[at], data[at + 2]] = [data[at + 2], data[at]];
      data[at + 3] = 255;
    }
    const orientations = frame.flip ? [2, 5, 4, 7] : [1, 6, 3, 8]; // of an AVIF file, by its quarter turns
    return turnUpright(pixels, orientations[(frame.rotation ?? 0) / 90]);
  } finally {
    frame.close();
  }
}

/** Refuses in a browser that would give a transparent photo other colours, and so another answer, than Python does. */
async function requireUnmultipliedColours() {
  const probe = new Blob([Uint8Array.from(atob(TRANSPARENT_WHITE_PNG), (letter) => letter.charCodeAt())]);
  const pixels = await createImageBitmap(probe, AS_STORED).then(unmultipliedPixels).catch(() => null);
  if (pixels?.data[0] !== 255) {
    throw new BundleError("this browser loses the colours of transparent pixels. Use a copy without transparency, such as a JPEG.");
  }
}

/** Applies an EXIF orientation to ImageData. */
function turnUpright(pixels, orientation) {
  if (orientation === 1) return pixels;
  const { width, height } = pixels;
  const [isMirrored, isFlipped] = [[2, 3, 7, 8].includes(orientation), [3, 4, 6, 7].includes(orientation)];
  const first = (isMirrored ? width - 1 : 0) + (isFlipped ? (height - 1) * width : 0);
  const steps = [isMirrored ? -1 : 1, isFlipped ? -width : width];
  const isTransposed = orientation > 4;
  const [across, down] = isTransposed ? steps.reverse() : steps;
  const upright = isTransposed ? new ImageData(height, width) : new ImageData(width, height);
  const [from, to] = [pixels, upright].map(({ data }) => new Uint32Array(data.buffer));
  for (let y = 0, at = 0, columns = upright.width; at < to.length; y++) {
    for (let x = 0; x < columns; x++) to[at++] = from[first + y * down + x * across];
  }
  return upright;
}

async function bitmapPixels(bitmap, maxMegapixels, background) {
  try {
    const pixels = canvasPixels(bitmap, maxMegapixels, background);
    if (isOpaque(pixels)) return pixels;
    await requireUnmultipliedColours();
    return await unmultipliedPixels(bitmap);
  } finally {
    bitmap.close();
  }
}

function refuseUnreadable(cause) {
  throw new BundleError(UNREADABLE, { cause });
}

async function filePixels(blob, maxMegapixels) {
  const { bare, size, orientation, background } = await readHeader(blob).catch(refuseUnreadable);
  if (size?.every(Boolean)) requireUsableSize(size[1], size[0], maxMegapixels);
  const bitmap = await createImageBitmap(bare, AS_STORED).catch(refuseUnreadable);
  return turnUpright(await bitmapPixels(bitmap, maxMegapixels, background), orientation);
}

/** Returns the file that an <img> shows, or null if it can't be had again. */
async function fileOfImage(image) {
  const request = new AbortController();
  try {
    const response = await fetch(image.currentSrc, { cache: "force-cache", signal: request.signal });
    if (!response.ok || /^multipart|svg/.test(response.headers.get("Content-Type"))) return null; // a stream has no end
    const blob = await response.blob();
    // What the browser didn't keep, such as a camera's snapshot, may be another picture by now.
    const mayDiffer = /no-store/.test(response.headers.get("Cache-Control"));
    return mayDiffer && (await readHeader(blob)).orientation === 1 ? null : blob;
  } catch {
    return null;
  } finally {
    request.abort();
  }
}

async function imagePixels(image, maxMegapixels) {
  if (!image.complete) await image.decode().catch(refuseUnreadable);
  requireUsableSize(...naturalSize(image), maxMegapixels);
  const file = await fileOfImage(image);
  return file ? filePixels(file, maxMegapixels) : bitmapPixels(await createImageBitmap(image, AS_STORED), maxMegapixels);
}

/** Returns, as ImageData, the pixels that the model gets from a File or Blob, an <img>, a canvas, a video or a bitmap. */
export async function decodePhoto(source, { maxMegapixels = MAX_MEGAPIXELS } = {}) {
  if (source instanceof Blob) return filePixels(source, maxMegapixels);
  if (source?.tagName === "IMG") return imagePixels(source, maxMegapixels);
  return canvasPixels(source ?? {}, maxMegapixels);
}
