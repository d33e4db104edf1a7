// Charts and tables for the live page and the reports. Keys and labels come from the feed, so
// they reach the page only as text nodes, and reach plotly, which reads tags, only through `label`.
"use strict";

const PALETTE = [
  "#2b7bd6", "#e08a1e", "#1fa274", "#d1495b", "#8e6bd1",
  "#17a9bd", "#d667b5", "#8f9a23", "#a5704d", "#7d8794",
];
const DRAWN_OUTCOMES = 6;
const darkTheme = matchMedia("(prefers-color-scheme: dark)");
const colours = new Map();

const $ = (id) => document.getElementById(id);
const whole = (n) => Math.round(n).toLocaleString("en");
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const signed = (n, digits) =>
  n.toLocaleString("en", { signDisplay: "exceptZero", minimumFractionDigits: digits, maximumFractionDigits: digits });

/** With enough decimals to tell a rare outcome from 0%, and a near-certain one from 100%. */
function percent(p) {
  const distance = 100 * Math.min(p, 1 - p);
  const decimals = distance > 0 ? 1 - Math.floor(Math.log10(distance)) : 1;
  return `${(100 * p).toFixed(Math.min(Math.max(decimals, 1), 7))}%`;
}

/** Cut from the middle, since long names often differ only at the end. */
function shortened(text, most = 120) {
  if (text.length <= most) return text;
  const letters = Array.from(new Intl.Segmenter().segment(text), (part) => part.segment);
  return letters.length <= most ? text : [...letters.slice(0, most / 2), "…", ...letters.slice(-most / 2)].join("");
}

const outcomeName = (outcome) => outcome || "(unseen)";
const label = (text) => shortened(text, 24).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** An outcome keeps the colour that it was first given, under every key. */
function colourOf(outcome) {
  const turn = colours.size;
  if (!colours.has(outcome)) colours.set(outcome, PALETTE[turn] ?? `hsl(${(turn * 137) % 360}, 60%, 50%)`);
  return colours.get(outcome);
}

/** A few outcomes take their colours in order. Of many, only those that are drawn use one up. */
function seedColours(outcomes) {
  if (outcomes.length < PALETTE.length) outcomes.forEach(colourOf);
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Plotly's traces for one outcome: a line, and a band if it has bounds. Nulls break both. */
function outcomeTraces({ outcome, x, p, lower, upper, ...line }) {
  const color = colourOf(outcome), shared = { legendgroup: `outcome ${outcome}`, visible: line.visible };
  const bounds = (i) => (lower?.[i] == null ? "" : ` (${percent(lower[i])} – ${percent(upper[i])})`);
  const traces = [{
    x, y: p, name: label(outcomeName(outcome)), mode: "lines", line: { color, width: 1.8 }, marker: { color },
    text: p.map((value, i) => (value == null ? "" : percent(value) + bounds(i))),
    hovertemplate: "%{text}", ...shared, ...line,
  }];
  if (!lower) return traces;
  const band = { x: [], y: [] };
  for (let start = 0, end = 0; end <= x.length; end++) {
    if (end < x.length && lower[end] != null) continue;
    const along = x.slice(start, end);
    band.x.push(...along, ...along.toReversed(), null);
    band.y.push(...lower.slice(start, end), ...upper.slice(start, end).reverse(), null);
    start = end + 1;
  }
  // The band of a single point has no area, so its outline is drawn.
  const look = { mode: "lines", fill: "toself", fillcolor: color, opacity: 0.15, line: { color, width: x.length > 1 ? 0 : 14 } };
  return [{ ...band, ...look, ...shared, showlegend: false, hoverinfo: "skip" }, ...traces];
}

const PROBABILITY_AXIS = { tickformat: ".3~p", rangemode: "tozero", autorangeoptions: { clipmax: 1.005 } };

/** Draw or redraw in the theme's colours. Under a finger nothing zooms, so that a swipe scrolls. */
function draw(figure, traces, { xaxis, yaxis, ...layout }) {
  const theme = getComputedStyle(figure), colour = (name) => theme.getPropertyValue(`--${name}`);
  const zooms = layout.dragmode !== false && !matchMedia("(any-pointer: coarse)").matches;
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("faint"), automargin: true, ticklabelstandoff: 4, fixedrange: !zooms };
  const bandsFirst = traces.toSorted((a, b) => !a.fill - !b.fill);
  return Plotly.react(figure, bandsFirst, {
    xaxis: { ...axis, zeroline: false, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    colorway: PALETTE,
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    font: { family: theme.fontFamily, color: colour("faint"), size: 12 },
    margin: { l: 40, r: 10, t: 10, b: 24 },
    hovermode: "x unified",
    hoverlabel: { namelength: -1, bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
    legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" },
    dragmode: zooms && "zoom",
    ...layout,
  }, { responsive: true, displayModeBar: false, showTips: false });
}
