// Making the network's input from an image.
import { BundleError } from "./files.mjs";
import { decodePhoto } from "./photo.mjs";
import { resize } from "./resize.mjs";

const GRAY_WEIGHTS = [9798, 19235, 3735]; // 0.299, 0.587 and 0.114, out of 2 ** 15

/** Returns the picture in whatever `decodePhoto` takes, or in {data, width, height} with RGB or RGBA bytes. */
export async function readPicture(source, options) {
  const { data, width, height } = source?.data ? source : await decodePhoto(source, options);
  const channels = data.length / (width * height);
  if (data.BYTES_PER_ELEMENT !== 1 || ![3, 4].includes(channels)) {
    throw new BundleError("pixels must be RGB or RGBA bytes");
  }
  return { data, width, height, channels, stride: width * channels, start: 0 };
}

export function cropPicture(picture, [x1, y1, x2, y2]) {
  const start = picture.start + y1 * picture.stride + x1 * picture.channels;
  return { ...picture, width: x2 - x1, height: y2 - y1, start };
}

/** A photo's size, and where it lies in the network's input once it is resized. `spec` is the manifest's input. */
export class Frame {
  constructor([height, width], spec) {
    const [inputHeight, inputWidth] = spec.shape;
    const ratios = [inputHeight / height, inputWidth / width];
    const scale = spec.resize === "letterbox" ? Math.min(...ratios) : Math.max(...ratios) / spec.crop;
    const isStretched = (spec.resize ?? "stretch") === "stretch";
    this.size = [height, width];
    this.inputSize = [inputHeight, inputWidth];
    this.scaled = isStretched ? this.inputSize : this.size.map((side) => Math.max(1, Math.floor(side * scale + 0.5)));
    this.corner = this.scaled.map((side, axis) => Math.floor((this.inputSize[axis] - side) / 2));
  }

  /** Maps a point from the input's pixels to the photo's. */
  toPhoto(x, y) {
    const { size, scaled, corner } = this;
    return [(x - corner[1]) * (size[1] / scaled[1]), (y - corner[0]) * (size[0] / scaled[0])];
  }
}

/** Returns the network's input: resized, padded or cropped, and normalised, with the channels first. */
export function preprocess(picture, spec) {
  const frame = new Frame([picture.height, picture.width], spec);
  const [[height, width], [scaledHeight, scaledWidth], [top, left]] = [frame.inputSize, frame.scaled, frame.corner];
  const rgb = resize(picture, scaledHeight, scaledWidth);
  const input = new Float32Array(spec.mean.length * height * width);
  spec.mean.forEach((mean, channel) => {
    const values = Float32Array.from({ length: 256 }, (_, level) => (level - mean) * spec.scale[channel]);
    const plane = input.subarray(channel * height * width, (channel + 1) * height * width).fill(values[spec.pad]);
    const sourceChannel = spec.color === "BGR" ? 2 - channel : channel;
    const isGray = spec.color === "GRAY";
    for (let y = Math.max(top, 0); y < Math.min(top + scaledHeight, height); y++) {
      for (let x = Math.max(left, 0), end = Math.min(left + scaledWidth, width); x < end; x++) {
        const at = 3 * ((y - top) * scaledWidth + x - left);
        plane[y * width + x] = values[isGray ? grayLevel(rgb, at) : rgb[at + sourceChannel]];
      }
    }
  });
  return input;
}

function grayLevel(rgb, at) {
  return (rgb[at] * GRAY_WEIGHTS[0] + rgb[at + 1] * GRAY_WEIGHTS[1] + rgb[at + 2] * GRAY_WEIGHTS[2] + 2 ** 14) >> 15;
}
