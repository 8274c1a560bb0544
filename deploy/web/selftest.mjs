// Checking that this device gives what the bundle gave when it was proven.
import { BundleError, readCheckedFile } from "./files.mjs";
import { relativeError, replay, splitTensors } from "./vectors.mjs";

const TIMED_RUNS = 5;

/** Runs the reference input, and replays the test vectors. Gives {passed, lines}, with a line of text for each. */
export async function selfTest(model) {
  const { inputs: entries, self_test_limits: limits } = model.network;
  const [tensors] = splitTensors(await readCheckedFile(model.manifest, "self_test"), [...entries, ...model.post.outputs]);
  const inputs = tensors.slice(0, entries.length);
  const error = relativeError(await model.forward(...inputs), tensors.slice(entries.length));
  const start = performance.now();
  for (let run = 0; run < TIMED_RUNS; run++) await model.forward(...inputs);
  const ms = (performance.now() - start) / TIMED_RUNS;
  const limit = limits.fp32; // WebAssembly has no fp16 arithmetic
  const failure = await replay(model, limit).catch((cause) => {
    if (cause instanceof BundleError) throw cause;
    return String(cause); // a manifest that was edited can fail in any way
  });
  const figures = `error ${error.toExponential(2)} (limit ${limit.toExponential(0)}), ${ms.toFixed(2)} ms`;
  const lines = [
    `network: ${figures}: ${error <= limit ? "ok" : "FAILED"}`,
    `test vectors: ${failure ? `${failure}: FAILED` : "every step gives the proven result"}`,
  ];
  return { passed: error <= limit && !failure, lines };
}

/** Under Node.js, `node infer.mjs --self-test` runs it. */
export async function runIfMain(load) {
  const [, program, ...words] = globalThis.process?.argv ?? [];
  if (!program || !import.meta.url.startsWith("file:")) return;
  const [{ realpath }, { fileURLToPath }] = await Promise.all([import("node:fs/promises"), import("node:url")]);
  if ((await realpath(program).catch(() => "")) !== fileURLToPath(import.meta.url)) return;
  try {
    if (words.join(" ") !== "--self-test") throw new BundleError("usage: node infer.mjs --self-test");
    const { passed, lines } = await selfTest(await load());
    console.log(lines.join("\n"));
    process.exitCode = passed ? 0 : 1;
  } catch (error) {
    console.error(`error: ${error.message}`);
    process.exitCode = 2;
  }
}
