// From an image to its answer.
import { Pen } from "./drawing.mjs";
import { BundleError, importRuntime, readCheckedFile, readManifest } from "./files.mjs";
import { Frame, cropPicture, preprocess, readPicture } from "./image.mjs";
import { KINDS } from "./kinds/index.mjs";
import { naturalSize } from "./photo.mjs";

const MANIFEST = "@manifest@";

export function elementCount({ dims }) {
  return dims.reduce((size, side) => size * side, 1);
}

/** Returns the manifest's URL, given its own or its folder's, relative to the page or else to this file. */
function manifestUrl(bundle) {
  if (bundle === undefined) return new URL(encodeURIComponent(MANIFEST), import.meta.url);
  const url = new URL(bundle, globalThis.document?.baseURI ?? import.meta.url);
  if (!url.pathname.endsWith(".json")) url.pathname = url.pathname.replace(/\/?$/, "/") + encodeURIComponent(MANIFEST);
  return url;
}

export class Model {
  /**
   * `bundle` is its folder or manifest; by default, this file's folder. For a task of your own,
   * `decode(outputs, frame, settings)` is its decoder in JavaScript, which the self-test then checks.
   */
  static async load(bundle, { decode } = {}) {
    const manifest = await readManifest(manifestUrl(bundle));
    const { task } = manifest.post;
    const kind = KINDS.find(({ tasks }) => tasks.includes(task));
    if (!kind) throw new BundleError(`the bundle has the unknown task ${task}; use the infer.mjs that came with it`);
    const [runtime, graph] = await Promise.all([importRuntime(manifest), readCheckedFile(manifest, "onnx")]);
    const session = await runtime.InferenceSession.create(graph, { executionProviders: ["wasm"], logSeverityLevel: 3 });
    const { network, post } = manifest;
    return Object.assign(new Model(), { manifest, network, post, spec: network.inputs[0], kind, runtime, session, decoder: decode });
  }

  #running = Promise.resolve(); // the runtime takes one call at a time

  /** Returns the raw outputs for preprocessed inputs, all as flat Float32Arrays. */
  async forward(...inputs) {
    const entries = this.network.inputs;
    if (inputs.length !== entries.length || entries.some((entry, n) => inputs[n].length !== elementCount(entry))) {
      throw new BundleError(`the model takes inputs of shape ${JSON.stringify(entries.map(({ dims }) => dims))}`);
    }
    const tensors = entries.map(({ name, dims }, n) => [name, new this.runtime.Tensor("float32", inputs[n], [1, ...dims])]);
    const feeds = Object.fromEntries(tensors.filter(([name]) => this.session.inputNames.includes(name)));
    const running = this.#running.then(() => this.session.run(feeds));
    this.#running = running.catch(() => {});
    const results = await running;
    const outputs = this.session.outputNames.map((name) => results[name].data);
    return outputs.map((data) => (data instanceof Float32Array ? data : Float32Array.from(data, Number)));
  }

  /** Returns the answer in the raw outputs for an image of that [height, width]. */
  decode(outputs, size, post = this.post) {
    const frame = new Frame(size, this.spec);
    return this.decoder ? this.decoder(outputs, frame, post.settings) : this.kind.decode(outputs, frame, post);
  }

  /** Returns the answer for a File or Blob, an image, canvas or video element, a bitmap, or {data, width, height}. */
  async run(source, { scoreThreshold = this.post.score_threshold, maxMegapixels } = {}) {
    if (!this.spec.resize) throw new BundleError("this model's input is not one image; call forward() with arrays");
    const post = { ...this.post, score_threshold: scoreThreshold };
    const picture = await readPicture(source, { maxMegapixels });
    const answer = await this.#predictView(picture, post);
    const predictTile = (rectangle) => this.#predictView(cropPicture(picture, rectangle), post);
    return this.kind.mergeTilePredictions?.(answer, [picture.height, picture.width], predictTile, post) ?? answer;
  }

  /** Draws an answer on the 2D context of a canvas that its photo fills. Give the photo if the canvas has another size. */
  draw(context, answer, photo = context.canvas) {
    context.save();
    this.kind.draw?.(new Pen(context, naturalSize(photo)), answer, this.post);
    context.restore();
  }

  /** Returns an answer as a table: `rows` of {label, colour, figure}, the `measure` that the figures are, and any `note`. */
  summarise(answer) {
    return this.kind.summarise?.(answer, this.post) ?? { measure: "", rows: [] };
  }

  async #predictView(picture, post) {
    const outputs = await this.forward(preprocess(picture, this.spec));
    if (!outputs.every((output) => output.every(Number.isFinite))) {
      throw new BundleError("the model's outputs are not finite; run the self-test on this device");
    }
    return this.decode(outputs, [picture.height, picture.width], post);
  }
}
