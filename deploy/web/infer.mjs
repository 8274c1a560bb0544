// Runs an edgepipe bundle in a browser, or under Node.js. It needs only the files in its own folder.
//
//     import { Model } from "./infer.mjs";
//     const model = await Model.load();
//     const answer = await model.run(fileImageCanvasOrVideo);
//
// `node infer.mjs --self-test`, or the button in index.html, checks a device against the proven results.
import { paletteColour } from "./drawing.mjs";
import { BundleError } from "./files.mjs";
import { preprocess, readPicture } from "./image.mjs";
import { maskStretches } from "./kinds/instances.mjs";
import { Model } from "./model.mjs";
import { decodePhoto, naturalSize } from "./photo.mjs";
import { runIfMain, selfTest } from "./selftest.mjs";

export { BundleError, Model, decodePhoto, paletteColour, maskStretches, naturalSize, preprocess, readPicture, selfTest };

runIfMain(Model.load);
