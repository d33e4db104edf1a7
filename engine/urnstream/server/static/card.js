// One watched key: its chart and its outcomes. Each key has a card of its own, so that no figure
// of one can ever stand under the name of another.
import { Freshness, arrange, ask, duration, flags, put, sentences } from "./asking.js";

const LISTED_OUTCOMES = 500;
const DRAWN_POINTS = 900;
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const price = (value) => value.toFixed(3);
const span = (low, high) => `${low}\u2009–\u2009${high}`;
/** A column is shown where the answer has its field. Prices come first, to be seen on a phone. */
const columns = ({ level, horizon }) => [
  ["p", "p", percent],
  ["bid", "bid", price],
  ["ask", "ask", price],
  ["lower", `${+(100 * level).toPrecision(10)}% interval`, (low, row) => span(percent(low).slice(0, -1), percent(row.upper))],
  ["count_lower", `next ${whole(horizon)}`, (low, row) => span(whole(low), whole(row.count_upper))],
  ["odds", "odds", (odds) => odds.toFixed(2)],
  ["market", "market", percent],
  ["blend", "blend", percent],
  ["edge", "edge", (edge) => `${signed(100 * edge, 1)}%`],
  ["position", "position", (held) => signed(held, Number.isInteger(held) ? 0 : 2)],
];

export class Card {
  node = $("card").content.firstElementChild.cloneNode(true);
  freshness = new Freshness();
  #points = [];
  #rows = new Map();
  #times = [];
  #drawn = new Set();
  #ticked = false;

  constructor(key, close) {
    this.key = key;
    Object.assign(this.#part("h2"), { textContent: shortened(key), title: key });
    this.#part("button").onclick = close;
    put(this.#part(".about"), "Waiting for the server.");
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }

  renew(status) {
    return this.freshness.renew(async () => {
      const { key } = this, after = this.#points.at(-1)?.from ?? 0;
      const history = await ask(`history?${new URLSearchParams({ key, after })}`);
      const answer = await ask(`forecast?${new URLSearchParams({ key, layout: "long", top: LISTED_OUTCOMES })}`);
      if (!this.node.isConnected) return;
      const fresh = history.points[0]?.from ?? Infinity;
      const kept = this.#points.filter((point) => point.from < fresh && point.until > history.now - history.span_seconds);
      this.#points = [...kept, ...history.points].slice(-DRAWN_POINTS);
      const rows = answer.rows.toSorted((a, b) => b.p - a.p), facts = { ...rows[0], ...answer };
      this.#describe(facts, history);
      this.#list(rows, status);
      const start = Math.min(this.#points[0]?.from ?? Infinity, history.now - 30);
      this.#times = [Math.max(start, history.now - history.span_seconds), history.now];
      if (!document.hidden) this.#draw();
    });
  }

  showTrouble(engineIsWell) {
    const { trouble } = this.freshness;
    this.node.classList.toggle("stale", Boolean(trouble) || !engineIsWell);
    put(this.#part(".trouble"), trouble);
  }

  remove() {
    Plotly.purge(this.#part("figure"));
    this.node.remove();
  }

  #describe(facts, { now, began, last_event }) {
    const { seen, seq, time, profit, alarm_p, unquoted, rows: { length } } = facts;
    const latest = last_event ? `The last came ${duration(now - last_event)} ago` : `None in the last ${duration(now - began)}`;
    const dated = time ? `${last_event ? "," : "; the last is"} dated ${time.slice(0, 19).replace("T", " ")} UTC` : "";
    put(this.#part(".about"), sentences(
      seen ? `${counted(seq, "event")}. ${latest}${dated}.` : "No event of this key has been counted.",
      seen && facts.n != null && `Effective count ${whole(facts.n)}, dispersion ${facts.dispersion.toFixed(2)}×.`,
      profit != null && `Realised profit ${signed(profit, 2)}.`,
      alarm_p != null && `Alarm p-value ${alarm_p.toPrecision(2)}.`,
      unquoted && `Not quoted: ${unquoted}.`,
      facts.position_known === false && "Quoted for no position.",
      length > DRAWN_OUTCOMES && `The ${length === LISTED_OUTCOMES ? `${length} likeliest` : length} outcomes are listed: tick one to draw it.`,
    ));
    this.#part(".flags").replaceChildren(...flags(facts));
  }

  #list(rows, status) {
    // Until a box is ticked or cleared, the likeliest are drawn.
    if (!this.#ticked) this.#drawn = new Set(rows.slice(0, DRAWN_OUTCOMES).map((row) => row.label));
    const shown = columns(status).filter(([field]) => field in (rows[0] ?? {}));
    const headings = rows.length ? ["outcome", ...shown.map(([, heading]) => heading)] : [];
    this.#part("thead").replaceChildren(element("tr", {}, ...headings.map((text) => element("th", {}, text))));
    this.#rows = new Map(rows.map((row) => {
      const line = this.#rows.get(row.label) ?? this.#line(row.label), box = line.querySelector("input");
      box.checked = this.#drawn.has(row.label);
      if (box.checked) box.style.accentColor = colourOf(row.label);
      while (line.cells.length > shown.length + 1) line.deleteCell(-1);
      shown.forEach(([field, , format], i) => put(line.cells[i + 1] ?? line.insertCell(), row[field] == null ? "–" : format(row[field], row)));
      return [row.label, line];
    }));
    arrange(this.#part("tbody"), [...this.#rows.values()]);
  }

  #line(outcome) {
    const onchange = ({ target }) => {
      this.#ticked = true;
      this.#drawn[target.checked ? "add" : "delete"](outcome);
      target.style.accentColor = colourOf(outcome);
      this.#draw();
    };
    const box = element("input", { type: "checkbox", title: "Draw this outcome", onchange });
    return element("tr", {}, element("td", {}, element("label", { title: outcome }, box, shortened(outcomeName(outcome)))));
  }

  /** A forecast stands until the next, so each is a flat step. Nothing is drawn across an outage. */
  #draw() {
    const corners = this.#points.flatMap((point, i) => [
      ...(point.from > this.#points[i - 1]?.until ? [[point.from, null]] : []),
      [point.from, point],
      [point.until, point],
    ]);
    const x = corners.map(([time]) => new Date(1000 * time));
    const traces = [...this.#drawn].flatMap((outcome) => {
      const places = corners.map(([, point]) => point?.labels.indexOf(outcome));
      const [p, lower, upper, market] = ["p", "lower", "upper", "market"].map((field) =>
        corners.map(([, point], i) => point?.[field][places[i]] ?? null));
      const dotted = { name: `${label(outcomeName(outcome))}, market`, line: { color: colourOf(outcome), width: 1.5, dash: "dot" } };
      const priced = market.some((value) => value !== null);
      return [...outcomeTraces({ outcome, x, p, lower, upper }), ...(priced ? outcomeTraces({ outcome, x, p: market, ...dotted }) : [])];
    });
    const priced = traces.some((trace) => trace.line.dash);
    const title = { text: `time in ${ZONE}${priced ? "; dotted lines are the market's" : ""}`, font: { size: 11 }, standoff: 4 };
    const range = this.#times.map((time) => new Date(1000 * time));
    draw(this.#part("figure"), traces, {
      xaxis: { type: "date", range, tickformat: "%H:%M:%S", hoverformat: "%H:%M:%S", tickangle: 0, nticks: 5, title },
      yaxis: { ...PROBABILITY_AXIS },
      height: this.#part("figure").clientHeight, hoverdistance: -1, showlegend: false, dragmode: false,
    });
  }
}
