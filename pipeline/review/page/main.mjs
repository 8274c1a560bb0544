// The review's page: which group is shown, the tools and their keys, and what happens after each decision.

import { byId } from "./elements.mjs";
import { Grid } from "./grid.mjs";
import { button, colourOf, text } from "./marks.mjs";
import { PhotoView } from "./photo.mjs";
import { fetchProgress, get, inTurn, post, progress } from "./server.mjs";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_NAMES = { Delete: "d", Backspace: "d", "=": "+" };
const NUMBERED_CLASSES = 9;

let group = null; // what the grid shows: { group, name }, with `decided` for the cards that are done
let openPhoto = null; // the number of the photo that is shown in place of the grid
let newLabel = null; // the class of the next box

function say(message, isFailure = false) {
  Object.assign(byId("message"), { textContent: message, className: isFailure ? "failed" : "" });
}

/** Does the work in its turn. After a failure, the page shows what the server really holds. */
function act(work) {
  const run = async () => {
    say("");
    await work();
  };
  inTurn(run, async (error) => {
    await refresh().catch(() => {});
    say(error.message, true);
  });
}

const grid = new Grid(() => act(openFocused), drawTools, (error) => say(error.message, true));
const view = new PhotoView(
  (action, id, fields) => act(() => decide(action, [id], fields)),
  (box) => act(() => addBox(box)),
  drawTools,
);

// What is shown.

function allGroups() {
  const classes = progress.classes.map(({ name, ...counts }) => ({ group: "class", name, title: name, ...counts }));
  const doubts = progress.audit ? [{ group: "doubts", name: "", title: "Doubts", ...progress.doubts }] : [];
  const photos = { group: "photos", name: "", title: "Whole photos", ...progress.photos };
  return [...doubts, ...classes.filter(({ all }, place) => all || place < NUMBERED_CLASSES), photos];
}

const isCurrent = (other) => other.group === group.group && other.name === group.name;

async function refresh(newGroup = null) {
  const latest = await fetchProgress();
  const isSameReview = [undefined, latest.opening].includes(progress.opening);
  Object.assign(progress, latest);
  if (!isSameReview) openPhoto = null;
  const first = allGroups().find(({ open }) => open) ?? allGroups()[0];
  group = newGroup ?? group ?? JSON.parse(sessionStorage.group ?? null) ?? first;
  if (!allGroups().some(isCurrent)) group = first;
  group = { group: group.group, name: group.name, ...(group.decided && { decided: true }) };
  sessionStorage.group = JSON.stringify(group);
  const [ids, photo] = await Promise.all([get("list", group), openPhoto !== null && get(`photos/${openPhoto}`)]);
  byId("grid").hidden = Boolean(photo);
  byId("photo").hidden = !photo;
  const layout = group.group === "class" ? (progress.labelsAre === "tags" ? "photos" : "crops") : group.group;
  const filled = grid.show(ids, layout, isSameReview && !newGroup);
  if (photo) view.show(photo);
  drawSidebar();
  drawTools();
  await filled;
}

function showGroup(other) {
  openPhoto = null;
  return refresh(other);
}

function stepGroup(step) {
  const groups = allGroups().filter((other) => other.all || isCurrent(other));
  return showGroup(groups.at((groups.findIndex(isCurrent) + step) % groups.length));
}

async function openFocused() {
  const [card] = grid.ids.length ? await get("cards", { ids: grid.ids[grid.focus] }) : [];
  openPhoto = card?.photo ?? null;
  view.selected = card && progress.labelsAre === "objects" ? (card.kind ? card.marks[0]?.id : card.id) : null;
  grid.selected.clear();
  await refresh();
}

async function closePhoto() {
  openPhoto = null;
  await refresh();
  grid.reveal();
}

/** Opens the nearest card in that direction that is of another photo. Returns whether there was one. */
async function stepPhoto(step) {
  let index = grid.focus - (step < 0);
  while (parseInt(grid.ids[index]) === openPhoto) index += step; // an id starts with its photo's number
  if (grid.ids[index] === undefined) return false;
  grid.focusOn(index);
  await openFocused();
  return true;
}

function drawSidebar() {
  const buttons = allGroups().map((other) => {
    const place = other.group === "class" ? progress.classes.findIndex(({ name }) => name === other.name) : Infinity;
    const made = button(text("span", "name", other.title), "", () => act(() => showGroup(other)));
    if (place < NUMBERED_CLASSES) made.prepend(text("kbd", "", place + 1));
    if (other.group === "class") made.style.setProperty("--colour", colourOf(other.name));
    made.append(text("span", "count", other.open || (other.all ? "✓" : "")));
    made.ariaCurrent = isCurrent(other);
    return made;
  });
  byId("groups").replaceChildren(...buttons);
  byId("names").replaceChildren(...progress.names.map((name) => new Option(name)));
  const drafts = progress.drafts ? ` ${progress.drafts} are still model-labelled.` : "";
  byId("passed").textContent = `${progress.passed} of ${progress.photos.all} photos are passed.${drafts}`;
  byId("title").textContent = progress.title;
  byId("next").textContent = progress.next;
  byId("empty").textContent = grid.ids.length ? "" : describeEmpty();
}

function describeEmpty() {
  if (group.decided) return "Nothing here has been decided yet.";
  const next = allGroups().find(({ open }) => open);
  if (!next || (progress.audit && !progress.drafts)) return "Nothing is left to check here.";
  const photos = "Next, look at the whole photos for anything missed, and pass them.";
  return `Nothing is left to check here. ${next.group === "photos" ? photos : "Go on to the next class."} The ] key goes on.`;
}

// Decisions.

async function decide(action, cards, fields = {}) {
  if (!cards.length) return;
  const { note } = await post("decisions", { action, cards, ...fields });
  newLabel = fields.label ?? newLabel;
  grid.selected.clear();
  await refresh();
  if (openPhoto === null) grid.reveal();
  say(note || "Saved.", Boolean(note));
}

/** Decides on the open photo as a whole, and goes on to the next one. */
async function finishPhoto(action, fields) {
  await decide(action, [String(openPhoto)], fields);
  if (!(await stepPhoto(1))) await closePhoto();
}

async function addBox(box) {
  const label = newLabel ?? (group.name || progress.classes.find(({ all }) => all)?.name) ?? (await askName());
  if (!label) return refresh();
  await decide("add", [String(openPhoto)], { box, label });
  view.select(view.photo.objects.at(-1).id);
}

/** Gives a class to whatever is selected. In a photo with nothing selected, it sets its class or toggles its tag. */
async function applyLabel(label) {
  if (!label) return;
  if (openPhoto === null) return decide("rename", grid.targets, { label });
  if (progress.labelsAre === "classes") return finishPhoto("rename", { label });
  if (view.object) return decide("rename", [view.selected], { label });
  if (progress.labelsAre === "objects") return say(`New boxes will be called ${(newLabel = label)}.`);
  const tags = view.photo.objects.filter((tag) => tag.label === label && tag.verdict !== "deleted");
  return tags.length ? decide("delete", tags.map(({ id }) => id)) : decide("add", [String(openPhoto)], { label });
}

let answerName = null; // takes the name that is being typed

function askName() {
  byId("naming").hidden = false;
  byId("name").value = "";
  byId("name").focus();
  return new Promise((resolve) => {
    answerName = (name) => {
      answerName = null;
      byId("name").blur();
      byId("naming").hidden = true;
      resolve(name);
    };
  });
}

/** Asks at once, and not in its turn, so that the letters that follow are never taken for commands. */
function rename() {
  const name = askName();
  act(async () => applyLabel(await name));
}

async function undo() {
  const { photo, cards } = await post("undo");
  if (openPhoto !== null) openPhoto = photo;
  await refresh();
  const shown = new Set(grid.ids);
  const restored = cards.filter((id) => shown.has(id));
  if (restored.length) grid.focusOn(grid.ids.indexOf(restored[0]));
  if (restored.length > 1) grid.select(restored);
  say(cards.length > 1 ? `Undone for ${cards.length}.` : "Undone.");
}

// Tools. Each is its label, its key, what it does, and whether it can be used now.

function gridTools() {
  const count = grid.selected.size ? ` ${grid.selected.size}` : "";
  const on = (action) => () => decide(action, grid.targets);
  const canRename = group.group !== "photos" || progress.labelsAre === "classes";
  const actions = {
    class: [[`Accept${count}`, "A", on("accept")], [`Delete${count}`, "D", on("delete")]],
    photos: [[`Pass${count}`, "A", on("accept")], [`Leave out${count}`, "D", on("delete")]],
    doubts: [[`Yes, change${count}`, "Y", on("accept")], [`No, keep${count}`, "N", on("keep")], ["Delete the label", "D", on("delete")]],
  }[group.group];
  const any = grid.ids.length > 0;
  return [
    ...actions.map((tool) => [...tool, any]),
    ...(canRename ? [["Rename", "R", rename, any]] : []),
    ["Open", "Enter", openFocused, any],
    grid.selected.size ? ["Select none", "Esc", () => grid.select([])] : ["Select all", "Ctrl+A", () => grid.select(grid.ids), any],
    ["Undo", "Z", undo, progress.canUndo],
    [group.decided ? "Show what is left" : "Show the decided", "V", () => showGroup({ ...group, decided: !group.decided })],
  ];
}

function photoTools() {
  const on = (action) => () => decide(action, [view.selected]);
  const [height, width] = view.photo.size;
  const middle = [0.45 * width, 0.45 * height, 0.55 * width, 0.55 * height];
  const ofObject = [["Accept", "A", on("accept"), !!view.object], ["Delete", "D", on("delete"), !!view.object]];
  return [
    ["Pass the photo", "Enter", () => finishPhoto("accept")],
    ...(progress.labelsAre === "classes" ? [] : [...ofObject, ["Select next", "S", () => view.selectNext(1)]]),
    [view.object || progress.labelsAre === "classes" ? "Rename" : "Name", "R", rename],
    ...(progress.canAddBoxes ? [["New box", "B", () => addBox(middle)]] : []),
    ["Leave out", "X", () => finishPhoto("delete")],
    ["Zoom", "+", () => view.zoomBy(2)],
    ["Out", "-", () => view.zoomBy(0.5)],
    ["Undo", "Z", undo, progress.canUndo],
    ["Back", "Esc", () => (view.object ? view.select(null) : closePhoto())],
  ];
}

const currentTools = () => (byId("photo").hidden ? gridTools() : photoTools());

function drawTools() {
  const buttons = currentTools().map(([label, key, work, isEnabled = true], place) => {
    const made = button(label, key, work === rename ? rename : () => act(work), place ? "" : "primary");
    made.disabled = !isEnabled;
    return made;
  });
  byId("tools").replaceChildren(...buttons);
  byId("hint").replaceChildren(...describeKeys());
}

function describeKeys() {
  if (openPhoto !== null) {
    const boxes = "Drag to draw a box. Select a plain one to drag it or its edges, or use the arrows, with Shift to resize. 1 to 9 rename it.";
    const own = { objects: progress.canAddBoxes ? boxes : "1 to 9 rename what is selected.", tags: "1 to 9 set or clear a tag." };
    return [`${own[progress.labelsAre] ?? "1 to 9 give the photo its class."} With nothing selected, ← and → go to other photos.`];
  }
  const selecting = "Click or Space selects, and Shift extends. [ and ] change the list.";
  if (group.group === "class") return [`Least sure first. ${selecting} 1 to 9 rename.`];
  if (group.group === "photos") return [`Pass a photo if its labels are right and none is missing. ${selecting}`];
  return [progress.audit, " ", text("span", "key", "Your label"), " ", text("span", "key suggested", "The suggestion")];
}

async function pressKey(event, key) {
  const tool = currentTools().find(([, own]) => own.toLowerCase() === key);
  if (tool) return tool[3] === false || tool[2]();
  if (/^[1-9]$/.test(key)) return applyLabel(progress.classes[key - 1]?.name);
  if (key === "[" || key === "]") return stepGroup(key === "]" ? 1 : -1);
  if (key === "ctrl+a") return grid.select(openPhoto === null ? grid.ids : []);
  if (openPhoto === null) return key === " " ? grid.toggle() : grid.navigate(event);
  const direction = ARROWS[event.key];
  if (direction && view.object?.isMovable) return decide("move", [view.selected], { box: view.nudged(direction, event.shiftKey) });
  if (direction?.[0]) return stepPhoto(direction[0]);
}

addEventListener("keydown", (event) => {
  if (answerName) return event.key === "Escape" && answerName(null);
  const isOnButton = event.target.matches?.("button:focus-visible") && [" ", "Enter"].includes(event.key);
  const name = event.key === "Escape" ? "esc" : (KEY_NAMES[event.key] ?? event.key.toLowerCase());
  const hasControl = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const key = hasControl ? { a: "ctrl+a", z: "z" }[name] : name;
  if (!key || isOnButton || /^(tab|f\d+|shift|control|meta|alt.*)$/.test(key) || (event.altKey && key.length > 1)) return;
  event.preventDefault();
  if (key === "r") rename();
  else act(() => pressKey(event, key));
});
addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault()); // keys stay the page's
byId("naming").onsubmit = (event) => {
  event.preventDefault();
  answerName(byId("name").value.trim());
};
byId("name").onblur = () => document.hasFocus() && answerName?.(null);
addEventListener("focus", () => inTurn(() => refresh(), () => {})); // another tab may have decided meanwhile
act(refresh);
