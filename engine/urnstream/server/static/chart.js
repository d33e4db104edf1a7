export const COLOURS = ["#2b7bd6", "#e08a1e", "#1fa274", "#d1495b", "#8e6bd1", "#7d8794"];

function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const entry of Object.entries(attributes)) node.setAttribute(...entry);
  node.textContent = text;
  return node;
}

const line = (points, stroke) => shape("polyline", { points, stroke, fill: "none", "stroke-width": 2 });
const area = (points, fill) => shape("polygon", { points, fill, opacity: 0.17 });

export function sparkline(svg, values) {
  const { width, height } = svg.getBoundingClientRect();
  const top = Math.max(...values, 1);
  const x = (i) => (width * i) / Math.max(values.length - 1, 1);
  const points = values.map((value, i) => [x(i), height - 1 - ((height - 3) * value) / top]);
  const floor = [[x(values.length - 1), height], [0, height]];
  svg.replaceChildren(area([...points, ...floor], COLOURS[0]), line(points, COLOURS[0]));
}

/** Each label's probability and interval. `history` is a list of { time, rows by label }. */
export function bands(svg, history, labels) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, right, floor] = [40, width - 4, height - 22];
  const now = Date.now();
  const span = Math.max(now - (history[0]?.time ?? now), 1000);
  const highest = Math.max(0, ...history.flatMap((h) => [...h.rows.values()].map((r) => r.upper ?? r.p)));
  const top = Math.max(0.2, Math.ceil(highest * 5) / 5);
  const x = (time) => right - ((right - left) * (now - time)) / span;
  const y = (p) => floor - ((floor - 8) * p) / top;
  const parts = [];
  for (let i = 0; i <= 4; i++) {
    const p = (top * i) / 4;
    parts.push(shape("line", { x1: left, x2: right, y1: y(p), y2: y(p) }));
    parts.push(shape("text", { x: left - 6, y: y(p) + 4, "text-anchor": "end" }, `${Math.round(100 * p)}%`));
  }
  parts.push(shape("text", { x: left, y: height - 4 }, `${Math.round(span / 1000)} s ago`));
  parts.push(shape("text", { x: right, y: height - 4, "text-anchor": "end" }, "now"));
  const held = history.length ? [...history, { ...history.at(-1), time: now }] : [];
  labels.forEach((label, i) => {
    const known = held.filter((h) => h.rows.has(label));
    const trace = (field) => known.map((h) => [x(h.time), y(h.rows.get(label)[field] ?? h.rows.get(label).p)]);
    parts.push(area([...trace("upper"), ...trace("lower").reverse()], COLOURS[i]), line(trace("p"), COLOURS[i]));
  });
  svg.replaceChildren(...parts);
}
