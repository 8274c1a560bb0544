// Time the ladder of models in this folder, in WebAssembly under Node.js: node latency.mjs [--json]
//
// A time is from a prepared input to the decoded answer. The weights are untrained, which changes no time.
import { readFile } from "node:fs/promises";
import { Model } from "./infer.mjs";

const RUNS = 6; // the first only warms up

const median = (values) => values.sort((one, other) => one - other)[Math.floor(values.length / 2)];

async function timeRung(rung) {
  const model = await Model.load(rung.manifest);
  const inputs = model.network.inputs.map(({ dims }) => new Float32Array(dims.reduce((a, b) => a * b)).map(Math.random));
  const [whole, network] = [[], []];
  for (let run = 0; run < RUNS; run++) {
    const start = performance.now();
    const outputs = await model.forward(...inputs);
    network.push(performance.now() - start);
    model.decode(outputs, model.spec.shape);
    whole.push(performance.now() - start);
  }
  await model.session.release();
  return { ...rung, ms: +median(whole.slice(1)).toFixed(3), network_ms: +median(network.slice(1)).toFixed(3) };
}

const { rungs } = JSON.parse(await readFile(new URL("latency.json", import.meta.url)));
const timed = [];
for (const rung of rungs) timed.push(await timeRung(rung));
if (process.argv.includes("--json")) console.log(JSON.stringify(timed));
else console.table(timed, ["name", "precision", "ms"]);
