// The service's page. It asks for the next frame only when it has shown the last, so a slow link just sees fewer.
import { showAnswer, showVerdict } from "./answer_view.mjs";
import { Editor } from "./editor.mjs";
import { byId, call } from "./elements.mjs";
import { saveHistory, showHistory } from "./history.mjs";

const [FRAME_MS, RETRY_MS, HISTORY_MS, IDLE_HISTORY_MS] = [80, 1000, 3000, 60_000];
const editor = new Editor();
const shown = { frame: null, history: "", historyAt: -Infinity };

async function showFrame(frame) {
  const loaded = Object.assign(new Image(), { src: frame.picture });
  await loaded.decode(); // so that the picture and its answer change together
  byId("picture").src = loaded.src;
  byId("stage").style.setProperty("--aspect", frame.size[1] / frame.size[0]);
  byId("backdrop").hidden = false;
  byId("tools").hidden = !("boxes" in frame.answer);
  editor.size = frame.size;
  shown.frame = frame;
  showAnswer(frame);
}

async function refresh() {
  const revision = editor.revision;
  const live = await call(`api/live?has=${shown.frame?.number ?? ""}`);
  byId("source").textContent = document.title = live.source?.split("/").at(-1) ?? "edgepipe";
  byId("troubles").textContent = live.troubles.join("\n");
  byId("idle").hidden = Boolean(live.source);
  byId("past").hidden = !live.events;
  if (live.frame) await showFrame(live.frame);
  if (shown.frame) showVerdict(live.verdict, shown.frame.answer);
  if (revision === editor.revision) editor.show(live.shapes, live.counts);
  const history = JSON.stringify([live.events, Object.keys(live.counts)]);
  if (performance.now() - shown.historyAt > (history === shown.history ? IDLE_HISTORY_MS : HISTORY_MS)) {
    Object.assign(shown, { history, historyAt: performance.now() });
    showHistory().catch(report);
  }
}

function report(error) {
  byId("troubles").textContent = error.message;
}

byId("period").onchange = () => showHistory().catch(report);
byId("save-counts").onclick = () => saveHistory().catch(report);
for (;;) {
  const pause = document.hidden ? RETRY_MS : await refresh().then(() => FRAME_MS, (error) => (report(error), RETRY_MS));
  await new Promise((resolve) => setTimeout(resolve, pause));
}
