// The counts by hour and by day, in the viewer's time zone.
import { byId, call, element } from "./elements.mjs";

const SHOWN_PERIODS = { hour: 24, day: 31 };
const PERIOD_SECONDS = { hour: 3600, day: 86400 };
const twoDigits = (number) => String(number).padStart(2, "0");

function periodName(seconds, period) {
  const time = new Date(seconds * 1000);
  const day = `${time.getFullYear()}-${twoDigits(time.getMonth() + 1)}-${twoDigits(time.getDate())}`;
  return period === "day" ? day : `${day} ${twoDigits(time.getHours())}:00`;
}

/** Returns the counts added up by the values of `keys`, each as those values and then the sum. */
function addUp(rows, keys) {
  const sums = new Map();
  for (const row of rows) {
    const key = JSON.stringify(keys(row));
    sums.set(key, (sums.get(key) ?? 0) + row.count);
  }
  return sums;
}

export async function showHistory() {
  const [period, now] = [byId("period").value, Date.now() / 1000];
  const rows = await call(`api/history?since=${now - (SHOWN_PERIODS[period] + 1) * PERIOD_SECONDS[period]}`);
  const columnOf = (row) => (row.direction ? `${row.name} ${row.direction}` : row.label);
  const sums = addUp(rows, (row) => [periodName(row.time, period), columnOf(row)]);
  const columns = [...new Set(rows.flatMap((row) => (row.direction ? [`${row.name} in`, `${row.name} out`] : row.label)))].sort();
  const periods = new Set(); // also those in which nothing was counted
  const [first, last] = [rows[0]?.time ?? now, Math.max(now, rows.at(-1)?.time ?? 0)];
  for (let time = last; time >= first && periods.size < SHOWN_PERIODS[period]; time -= 900) periods.add(periodName(time, period));
  const most = Math.max(1, ...sums.values());
  const cell = (count = 0) => element("td", "", { share: `${(100 * count) / most}%` }, count);
  const row = (name) => element("tr", "", {}, element("td", "", {}, name), ...columns.map((column) => cell(sums.get(JSON.stringify([name, column])))));
  const head = element("tr", "", {}, ...[period, ...columns].map((text) => element("th", "", {}, text)));
  byId("history").replaceChildren(...(rows.length ? [head, ...[...periods].map(row)] : []));
}

/** Downloads the counts of all hours or days. An apostrophe keeps a spreadsheet from running a name. */
export async function saveHistory() {
  const period = byId("period").value;
  const sums = addUp(await call("api/history"), (row) => [periodName(row.time, period), row.name, row.label, row.direction]);
  const quoted = (text) => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const lines = [...sums].map(([key, count]) => `${JSON.parse(key).map(quoted)},${count}\r\n`);
  const href = URL.createObjectURL(new Blob([`${period},name,label,direction,count\r\n`, ...lines], { type: "text/csv" }));
  Object.assign(element("a"), { href, download: `counts_by_${period}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
