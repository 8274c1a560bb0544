// The program that the proof runs under Node.js. It imports nothing of ours but the bundle's infer.mjs.
// A request and its reply are each a line of JSON, in which an array is {dtype, base64}.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const ARRAYS = { float32: Float32Array, uint8: Uint8Array };
const infer = await import(pathToFileURL(`${process.argv[2]}/infer.mjs`));
let model;

const methods = {
  forward: (inputs) => model.forward(...inputs),
  preprocess: async (pixels) => infer.preprocess(await infer.readPicture(pixels), model.spec),
  decode: (outputs, size, overrides) => model.decode(outputs, size, { ...model.post, ...overrides }),
  answer: (pixels, overrides) => model.run(pixels, { scoreThreshold: overrides.score_threshold }),
  /** From the finished folder, whose manifest lists the vectors. */
  selfTest: async () => infer.selfTest(await infer.Model.load()),

  /** The median, in milliseconds. */
  async latency(inputs) {
    const times = [];
    for (const begin = performance.now(); times.length < 5 || (times.length < 30 && performance.now() - begin < 500); ) {
      const start = performance.now();
      await model.forward(...inputs);
      times.push(performance.now() - start);
    }
    return times.sort((one, other) => one - other)[Math.floor(times.length / 2)];
  },
};

function unpack(_, value) {
  if (!value?.dtype) return value;
  return new ARRAYS[value.dtype](new Uint8Array(Buffer.from(value.base64, "base64")).buffer);
}

function pack(_, value) {
  const dtype = Object.keys(ARRAYS).find((name) => value instanceof ARRAYS[name]);
  return dtype ? { dtype, base64: Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString("base64") } : value;
}

console.log = console.error; // whatever the runtime prints must stay out of the replies
for await (const line of createInterface({ input: process.stdin })) {
  const [method, values] = JSON.parse(line, unpack);
  let reply;
  try {
    model ??= await infer.Model.load();
    reply = ["", await methods[method](...values)];
  } catch (error) {
    reply = [String(error), null];
  }
  process.stdout.write(`${JSON.stringify(reply, pack)}\n`);
}
