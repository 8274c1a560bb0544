// The page's controls. Each starts a job, which ends the one before it, so that only the last request is answered.
import { cameraFrames } from "./camera.mjs";
import { clearAnswer, element, nextPaint, showAnswer, showStatus } from "./view.mjs";

let job = new AbortController();
let isCameraOn = false;

async function loadBundle() {
  if (location.protocol === "file:") throw new Error("A browser loads the model only from a server. In this folder, run:\npython -m http.server");
  const response = await fetch("infer.mjs", { cache: "no-cache" }).catch(() => null);
  if (!response?.ok) throw new Error("infer.mjs could not be read. The server must have the bundle's whole folder.");
  // Through a Blob, since some servers don't know that .mjs is JavaScript.
  const infer = await import(URL.createObjectURL(new Blob([await response.text()], { type: "text/javascript" })));
  const model = await infer.Model.load(".");
  const { files, precision } = model.network;
  document.title = element("name").textContent = files.onnx.name.replace(/\.onnx$/, "");
  element("about").prepend(`${precision}, ${(files.onnx.bytes / 1e6).toFixed(1)} MB. `);
  return { infer, model };
}

const loading = loadBundle();

function setCameraOn(isOn) {
  isCameraOn = isOn;
  element("camera").textContent = isOn ? "Stop" : "Camera";
}

/** Runs `work({infer, model, signal})` once the model has loaded, under that title, and shows its failure. */
async function startJob(title, work) {
  job.abort();
  const { signal } = (job = new AbortController());
  clearAnswer();
  element("source").textContent = title;
  setCameraOn(false);
  showStatus("Loading the model…", "busy");
  try {
    const bundle = await loading;
    signal.throwIfAborted();
    await work({ ...bundle, signal });
  } catch (error) {
    if (signal.aborted) return;
    clearAnswer();
    setCameraOn(false);
    showStatus(error.message ?? String(error), "failed");
  }
}

function showReady({ model }) {
  showStatus(model.post.task === "custom" ? "This task's decoder is Python, so the page shows raw outputs." : "Ready.");
}

/** Shows the answer for a file or a video's frame, unless the job has ended meanwhile. */
async function answerSource(source, { infer, model, signal }) {
  const photo = await infer.decodePhoto(source);
  signal.throwIfAborted();
  const start = performance.now();
  const answer = await model.run(photo);
  await showAnswer({ model, photo, answer, milliseconds: performance.now() - start }, signal);
}

function answerFile(file) {
  startJob(file.name, async (run) => {
    showStatus("Working…", "busy");
    await nextPaint();
    await answerSource(file, run);
  });
}

function toggleCamera() {
  if (isCameraOn) {
    job.abort();
    setCameraOn(false);
    return showStatus("Stopped.");
  }
  startJob("Camera", async (run) => {
    const showWaiting = () => {
      clearAnswer();
      showStatus("Waiting for the camera's picture…", "busy");
    };
    for await (const video of cameraFrames(run.signal, showWaiting)) await answerSource(video, run);
  });
  setCameraOn(true);
}

async function runSelfTest({ infer, model, signal }) {
  showStatus("Testing…", "busy");
  await nextPaint();
  const { passed, lines } = await infer.selfTest(model);
  signal.throwIfAborted();
  showStatus([passed ? "The self-test passed." : "The self-test FAILED.", ...lines].join("\n"), passed ? "passed" : "failed");
}

function answerDrop({ files: [file] }) {
  if (file) return answerFile(file);
  startJob("", () => {
    throw new Error("That was not a file. Save the photo first, and then drop it here.");
  });
}

element("choose").onclick = () => element("file").click();
element("file").onchange = ({ target }) => {
  if (target.files.length) answerFile(target.files[0]);
  target.value = ""; // or the same file can't be chosen again
};
element("camera").onclick = toggleCamera;
element("test").onclick = () => startJob("", runSelfTest);
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") answerDrop(event.dataTransfer);
  });
}
startJob("", showReady);
