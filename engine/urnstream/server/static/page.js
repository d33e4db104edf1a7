// Keys and labels come from the feed, so they only ever reach the page as textContent.
import { COLOURS, bands, sparkline } from "./chart.js";

const PAGE_SIZE = 14;
const HISTORY = 300;
const $ = (id) => document.getElementById(id);
const put = (id, text) => ($(id).textContent = text);
const whole = (n) => Math.round(n).toLocaleString("en");
const percent = (p) => `${(100 * p).toFixed(1)}%`;
const duration = (s) =>
  s < 1 ? `${(1000 * s).toFixed(s < 0.01 ? 1 : 0)} ms` : s < 120 ? `${whole(s)} s`
  : s < 7200 ? `${whole(s / 60)} min` : `${whole(s / 3600)} h`;
const pause = (ms) => new Promise((done) => setTimeout(done, ms));

const rates = [], lags = [];
let status = {}, offset = 0, listing = 0;
let chosen = null, history = [], labels = [], subscription = null;

async function ask(path, { body, signal } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
  $("login").hidden = response.status !== 401;
  if (response.status === 401) throw new Error("Enter the server's token.");
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

function tableRow(texts, kind = "td") {
  const row = document.createElement("tr");
  for (const text of texts) {
    row.append(Object.assign(document.createElement(kind), { textContent: text, title: text }));
  }
  return row;
}

function keep(list, value) {
  if (list.push(value) > HISTORY) list.shift();
  return list;
}

async function showStatus() {
  status = await (await ask("status")).json();
  $("health").className = put("health", status.status);
  put("detail", status.detail);
  put("rate", whole(status.events_per_second));
  put("lag", status.lag === null ? "–" : `${whole(status.lag)} ${status.lag_unit}`);
  put("accepted", whole(status.accepted));
  const rejected = Object.entries(status.rejected).filter(([, count]) => count);
  const reasons = rejected.map(([reason, count]) => `${whole(count)} ${reason}`).join(", ");
  put("rejected", reasons && `Set aside: ${reasons}`);
  const { checkpoint_age_seconds: age, checkpoint_duration_seconds: took, latency_seconds: latency } = status;
  put("checkpoint", age === null ? "–" : `${duration(age)} ago`);
  put("timings", [took && `Took ${duration(took)}.`, latency && `Batch latency ${duration(latency)}.`].join(" "));
  sparkline($("rate-chart"), keep(rates, status.events_per_second));
  if (status.lag !== null) sparkline($("lag-chart"), keep(lags, status.lag));
}

async function showKeys() {
  const turn = ++listing;
  const query = new URLSearchParams({ search: $("search").value, offset, limit: PAGE_SIZE });
  const page = await (await ask(`keys?${query}`)).json();
  const body = { keys: page.keys.map(({ key }) => key), layout: "long", top: 1 };
  const forecasts = await (await ask("forecasts", { body })).json();
  if (turn !== listing) return;
  if (chosen === null && forecasts.length) choose(forecasts[0].key);
  const focused = document.activeElement.key;
  $("keys").replaceChildren(...forecasts.map(({ key, rows: [best] }) => {
    const row = tableRow(best ? [key, whole(best.seq), best.label || "(unseen)", percent(best.p)] : [key]);
    row.classList.toggle("chosen", key === chosen);
    const onkeydown = (event) => event.key === "Enter" && choose(key);
    return Object.assign(row, { key, tabIndex: 0, onpointerdown: () => choose(key), onkeydown });
  }));
  [...$("keys").rows].find((row) => row.key === focused)?.focus({ preventScroll: true });
  const end = offset + page.keys.length;
  put("range", page.total ? `${whole(offset + 1)}–${whole(end)} of ${whole(page.total)} keys` : "No keys");
  $("previous").disabled = offset === 0;
  $("next").disabled = end >= page.total;
}

function showForecast({ seen, rows, position_known }) {
  const shown = rows.toSorted((a, b) => b.p - a.p).slice(0, COLOURS.length);
  const ordered = rows.filter((row) => shown.includes(row));
  labels = ordered.map((row) => row.label);
  keep(history, { time: Date.now(), rows: new Map(ordered.map((row) => [row.label, row])) });
  const [first = {}] = rows;
  const bounded = "lower" in first, quoted = "bid" in first;
  put("about", [
    seen ? `${whole(first.seq)} events` : "Not seen yet",
    seen && `effective count ${whole(first.n)}`,
    seen && `dispersion ${first.dispersion.toFixed(2)}×`,
    rows.length > shown.length && `${whole(rows.length - shown.length)} rarer outcomes not shown`,
    position_known === false && "quoted for no position",
  ].filter(Boolean).join(" · "));
  const interval = `${+(100 * status.level).toPrecision(10)}% interval`;
  $("headings").replaceChildren(tableRow([
    "outcome", "p",
    ...(bounded ? [interval, `next ${whole(status.horizon)}`] : []),
    ...(quoted ? ["bid", "ask"] : []),
  ], "th"));
  $("outcomes").replaceChildren(...ordered.map((r, i) => {
    const row = tableRow([
      r.label || "(unseen)", percent(r.p),
      ...(bounded ? [`${percent(r.lower)} – ${percent(r.upper)}`, `${whole(r.count_lower)} – ${whole(r.count_upper)}`] : []),
      ...(quoted ? [r.bid, r.ask].map((price) => price?.toFixed(3) ?? "–") : []),
    ]);
    row.style.setProperty("--colour", COLOURS[i]);
    return row;
  }));
  bands($("bands"), history, labels);
}

async function choose(key) {
  subscription?.abort();
  const { signal } = (subscription = new AbortController());
  [chosen, history] = [key, []];
  put("chosen", key);
  for (const row of $("keys").rows) row.classList.toggle("chosen", row.key === key);
  // EventSource cannot send a token, so the stream is read by hand.
  for (; !signal.aborted; await pause(1000)) {
    try {
      const response = await ask(`events?${new URLSearchParams({ key, layout: "long" })}`, { signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", read; !(read = await reader.read()).done && !signal.aborted; ) {
        const events = (rest + read.value).split("\n\n");
        rest = events.pop();
        for (const event of events) if (event.startsWith("data: ")) showForecast(JSON.parse(event.slice(6)));
      }
    } catch (error) {
      if (!signal.aborted) put("about", `Reconnecting. ${error.message}`);
    }
  }
}

function turnTo(place) {
  offset = Math.max(0, place);
  showKeys().catch((error) => put("range", error.message));
}

$("search").oninput = () => turnTo(0);
$("previous").onclick = () => turnTo(offset - PAGE_SIZE);
$("next").onclick = () => turnTo(offset + PAGE_SIZE);
$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = $("token").value.trim();
};

async function poll() {
  for (; ; await pause(1000)) {
    try {
      await showStatus();
      await showKeys().catch((error) => put("range", error.message));
      bands($("bands"), history, labels);
    } catch (error) {
      $("health").className = "";
      put("health", $("login").hidden ? "unreachable" : "locked");
      put("detail", error.message);
    }
  }
}

poll();
