// The page's requests. Decisions go one at a time, in the order in which they were made.

// Undo belongs to a tab, and outlasts a reload.
const tab = (sessionStorage.tab ??= String(Math.random()));
let queue = Promise.resolve();

/** What the server last said of the whole review. */
export const progress = {};

async function request(address, options = {}) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The review has stopped, so nothing more is saved. Run edgepipe review again.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const get = (address, query = {}) => request(`api/${address}?${new URLSearchParams(query)}`);

export function post(address, content = {}) {
  const body = JSON.stringify({ ...content, tab, opening: progress.opening, seen: progress.revision });
  return request(`api/${address}`, { method: "POST", body, headers: { "Content-Type": "application/json" } });
}

export const fetchProgress = () => get("progress", { tab });

/** Runs the work once all earlier work has ended. So a key acts on what the keys before it have left. */
export function inTurn(work, onError) {
  queue = queue.then(work).catch(onError);
}
