// The engine's own figures, from /status.
import { arrange, duration, put, sentences } from "./asking.js";

const SPARKLINE_MS = 300_000;
const GAP_MS = 4000;
const SLOW_PER_MINUTE = 60;
const recent = [];

const brief = (s) => (s < 1 ? `${(1000 * s).toFixed(s < 0.01 ? 1 : 0)} ms` : duration(s));

function tile(id, value, note = "", kind = "") {
  $(id).parentNode.hidden = value == null;
  $(id).className = kind;
  put($(id), value ?? "");
  put($(`${id}-note`), note);
}

export function showTiles(status) {
  // Five seconds hold too few events of a slow feed to measure it.
  const slow = status.events_per_minute < SLOW_PER_MINUTE, { lag, profit, alarms } = status;
  const rate = slow ? status.events_per_minute / 60 : status.events_per_second;
  const since = status.uptime_seconds === null ? "in the state" : `since start, ${duration(status.uptime_seconds)} ago`;
  const rejected = Object.values(status.rejected).reduce((sum, count) => sum + count, 0);
  const { checkpoint_age_seconds: age, checkpoint_duration_seconds: took, latency_seconds: latency } = status;
  tile("rate", rate < 10 ? String(+rate.toPrecision(2)) : whole(rate), slow ? "over the last minute" : "over the last 5 s");
  tile("lag", lag === null ? null : whole(lag), `${status.lag_unit} unread`);
  tile("accepted", whole(status.accepted), since);
  tile("filtered", status.filtered ? whole(status.filtered) : null, "since start");
  tile("rejected", status.rejects && whole(rejected), "since start", rejected ? "bad" : "");
  tile("profit", profit == null ? null : signed(profit, 2), "on settled fills", profit < 0 ? "bad" : "");
  tile("alarms", alarms == null ? null : whole(alarms), "keys in alarm", alarms ? "bad" : "");
  const timings = sentences(took && `Took ${brief(took)}.`, latency && `Latency ${brief(latency)}.`);
  tile("checkpoint", age === null ? "none" : `${duration(age)} ago`, timings);
  showRejects(status, rejected);

  const now = Date.now();
  if (now - recent.at(-1)?.time > GAP_MS) recent.push({ time: now, rate: null, lag: null });
  recent.push({ time: now, rate, lag });
  while (now - recent[0].time > SPARKLINE_MS) recent.shift();
  for (const name of ["rate", "lag"]) if ($(`${name}-chart`).offsetWidth && !document.hidden) sparkline(name);
}

function showRejects(status, rejected) {
  $("rejects").hidden = !rejected;
  if (!rejected) return;
  const [latest] = status.recent_rejects;
  const kinds = Object.entries(status.rejected).filter(([, n]) => n).map(([code, n]) => `${code}: ${whole(n)}`);
  put($("rejects-summary"), sentences(
    `${counted(rejected, "record")} set aside since start (${kinds.join(", ")}), kept in ${status.rejects}.`,
    latest && `The latest, ${duration(latest.age_seconds)} ago: ${latest.reason}`,
  ));
  const lines = status.recent_rejects.map(({ position, reason }) => `${position}: ${reason}`);
  if (lines.join("") !== $("rejects-list").textContent) arrange($("rejects-list"), lines.map((line) => element("li", {}, line)));
}

function sparkline(name) {
  const trace = { x: recent.map((sample) => sample.time), y: recent.map((sample) => sample[name]), mode: "lines" };
  const top = Math.max(...trace.y) || 1;
  draw($(`${name}-chart`), [{ ...trace, line: { shape: "hv", width: 1.5 } }], {
    xaxis: { visible: false }, yaxis: { visible: false, range: [-0.05 * top, 1.05 * top] },
    margin: { l: 0, r: 0, t: 0, b: 0 }, height: 28, hovermode: false, dragmode: false,
  });
}
