// What an image file says of itself. Browsers differ from OpenCV, and from each other, in which rotations and colour
// profiles they apply. So they get the file without either, and its rotation is read here.

const ORIENTATION_TAG = 0x0112;
const JPEG = { exif: 0xe1, profile: 0xe2, comment: 0xfe, scan: 0xda, tables: [0xc4, 0xc8, 0xcc] };
const PNG_METADATA = ["eXIf", "iCCP", "cICP", "sRGB", "gAMA", "cHRM"];
const WEBP_FLAGS = { exif: 0x08, profile: 0x20 };

function textAt(bytes, start, length) {
  return String.fromCharCode(...bytes.subarray(start, start + length));
}

function viewOf(bytes) {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Returns the orientation in EXIF data, from 1 to 8. Broken data means upright, as it does to OpenCV. */
function exifOrientation(exif) {
  const [view, isLittle] = [viewOf(exif), textAt(exif, 0, 2) === "II"];
  if (exif.length < 8 || view.getUint16(2, isLittle) !== 42) return 1;
  const table = view.getUint32(4, isLittle);
  for (let n = 0, at = table + 2; at + 12 <= exif.length && n < view.getUint16(table, isLittle); n++, at += 12) {
    const value = view.getUint16(at + 8, isLittle);
    if (view.getUint16(at, isLittle) === ORIENTATION_TAG && value >= 1 && value <= 8) return value;
  }
  return 1;
}

function readJpegHeader(bytes) {
  const [view, header] = [viewOf(bytes), {}];
  for (let at = 2; at + 9 <= bytes.length; ) {
    const marker = bytes[at + 1];
    if (bytes[at] !== 0xff || marker === 0xff || marker === 0) {
      at++; // padding
      continue;
    }
    if (marker === JPEG.scan) break;
    const end = at + 2 + view.getUint16(at + 2);
    if (marker >> 4 === 0xc && !JPEG.tables.includes(marker)) header.size = [view.getUint16(at + 5), view.getUint16(at + 7)];
    if (marker === JPEG.exif && textAt(bytes, at + 4, 4) === "Exif") header.orientation ??= exifOrientation(bytes.subarray(at + 10, end));
    if (marker === JPEG.exif || marker === JPEG.profile) bytes[at + 1] = JPEG.comment;
    at = end;
  }
  return header;
}

function readPngHeader(bytes) {
  const [view, header] = [viewOf(bytes), { parts: [bytes.subarray(0, 8)] }];
  for (let at = 8, name; name !== "IEND" && at + 12 <= bytes.length; ) {
    const chunk = bytes.subarray(at, at + 12 + view.getUint32(at));
    name = textAt(chunk, 4, 4);
    if (name === "IHDR" && chunk.length >= 16) header.size = [view.getUint32(at + 12), view.getUint32(at + 8)];
    if (name === "eXIf") header.orientation ??= exifOrientation(chunk.subarray(8, -4));
    if (!PNG_METADATA.includes(name)) header.parts.push(chunk);
    at += chunk.length;
  }
  return header;
}

/** Only the extended form, VP8X, has metadata. */
function readWebpHeader(bytes) {
  if (textAt(bytes, 12, 4) !== "VP8X") return {};
  const view = viewOf(bytes);
  const header = { size: [27, 24].map((at) => 1 + (view.getUint32(at - 1, true) >>> 8)) };
  for (let at = 12; at + 8 <= bytes.length && bytes[20] & WEBP_FLAGS.exif; ) {
    const length = view.getUint32(at + 4, true);
    if (textAt(bytes, at, 4) === "EXIF") header.orientation ??= exifOrientation(bytes.subarray(at + 8, at + 8 + length));
    at += 8 + length + (length % 2);
  }
  bytes[20] &= ~(WEBP_FLAGS.exif | WEBP_FLAGS.profile);
  return header;
}

/** OpenCV gives a GIF's transparent pixels the background colour of its palette, or black if it has none. */
function readGifHeader(bytes) {
  const [view, hasPalette, entry] = [viewOf(bytes), bytes[10] & 0x80, 13 + 3 * bytes[11]];
  const background = hasPalette ? [...bytes.subarray(entry, entry + 3)] : [0, 0, 0];
  return { size: [view.getUint16(8, true), view.getUint16(6, true)], background };
}

const HEADER_READERS = [
  [/^\xff\xd8\xff/, readJpegHeader],
  [/^\x89PNG/, readPngHeader],
  [/^RIFF....WEBP/s, readWebpHeader],
  [/^GIF8/, readGifHeader],
];
const MIN_HEADER_BYTES = 30;

/**
 * Returns a file's EXIF `orientation`, and the file without that or a colour profile as `bare`. Where the header gives
 * them, also its `size` as [height, width], and the `background` of its transparent pixels.
 */
export async function readHeader(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  const [, read] = HEADER_READERS.find(([signature]) => signature.test(textAt(bytes, 0, 12))) ?? [];
  const { parts = [bytes], ...header } = read && bytes.length >= MIN_HEADER_BYTES ? read(bytes) : {};
  return { orientation: 1, ...header, bare: new Blob(parts) };
}
