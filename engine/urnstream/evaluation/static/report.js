// Draws a report's charts, and its table of keys if it has one.
const PAGE_SIZE = 12;
const dataOf = (node) => JSON.parse(node.dataset.content);

function drawCharts() {
  for (const figure of document.querySelectorAll("figure[data-content]")) {
    const { traces, layout } = dataOf(figure);
    layout.yaxis.ticktext &&= layout.yaxis.ticktext.map(label);
    draw(figure, traces, layout);
  }
}

function drawHistory({ key, history }, zone) {
  const [heading, caption, figure] = $("history").children;
  [heading.textContent, caption.textContent, figure.hidden] = [`Key ${shortened(key)}`, history.caption, !history.x];
  if (!history.x) return;
  // The times are already the zone's, so they go to plotly as text, which it does not shift.
  const x = history.timed ? history.x.map((ms) => new Date(ms).toISOString().slice(0, -1)) : history.x;
  const mode = x.length < 30 ? "lines+markers" : "lines";
  const traces = history.outcomes.flatMap((outcome, place) =>
    outcomeTraces({ ...outcome, x, mode, visible: place < DRAWN_OUTCOMES || "legendonly" }));
  const title = { text: history.timed ? `time in ${zone}` : "the key's events", standoff: 8 };
  const scale = history.timed ? { type: "date" } : { type: "linear", tickformat: ",d", dtick: x.at(-1) < 10 ? 1 : undefined };
  draw(figure, traces, { xaxis: { title, ...scale }, yaxis: { ...PROBABILITY_AXIS }, showlegend: true });
}

/** A difference is coloured only where it is more than noise. */
function difference(value, error) {
  const className = error === null || Math.abs(value) <= Math.max(2 * error, 5e-4) ? "" : value > 0 ? "bad" : "good";
  return element("span", { className }, signed(value, 3), error === null ? "" : ` ±\u2009${error.toFixed(3)}`);
}

function keyTable({ rows, zone, outcomes }) {
  const columns = [
    ["key", "key", (key) => element("button", { title: key }, shortened(key))],
    ["events", "events", whole],
    ["log_loss", "log loss", (value) => value.toFixed(3)],
    ["coverage", "coverage", percent],
    ["flat", "vs flat", (value, row) => difference(value, row.flat_se)],
    ["pooled", "vs pooled", (value, row) => difference(value, row.pooled_se)],
  ].filter(([field]) => field in rows[0]);
  let sortedBy = "events", descending = true, page = 0, chosen = rows[0];

  function compare(one, other) {
    const [a, b] = [one[sortedBy], other[sortedBy]];
    if (a === null || b === null) return (a === null) - (b === null);
    return (descending ? -1 : 1) * (sortedBy === "key" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  }

  function matches() {
    const sought = $("search").value.trim().toLowerCase();
    return rows.filter((row) => row.key.toLowerCase().includes(sought)).sort(compare);
  }

  function choose(row) {
    chosen = row;
    for (const line of $("keys").tBodies[0].rows) line.classList.toggle("chosen", line.row === row);
    drawHistory(row, zone);
    $("history").scrollIntoView({ block: "nearest" });
  }

  function show(turnedTo) {
    page = turnedTo;
    const found = matches(), start = page * PAGE_SIZE, shown = found.slice(start, start + PAGE_SIZE);
    $("keys").tBodies[0].replaceChildren(...shown.map((row) => {
      const cells = columns.map(([field, , format]) => element("td", {}, row[field] === null ? "–" : format(row[field], row)));
      return element("tr", { row, className: row === chosen ? "chosen" : "", onclick: () => choose(row) }, ...cells);
    }));
    columns.forEach(([field], i) => (headings[i].ariaSort = field !== sortedBy ? null : descending ? "descending" : "ascending"));
    $("range").textContent = found.length ? `${whole(start + 1)}–${whole(start + shown.length)} of ${whole(found.length)}` : "No listed key matches.";
    [$("previous").disabled, $("next").disabled] = [page === 0, start + PAGE_SIZE >= found.length];
  }

  const headings = columns.map(([field, heading]) => {
    const onclick = () => {
      [sortedBy, descending] = [field, field === sortedBy ? !descending : !["key", "coverage"].includes(field)];
      show(0);
    };
    return element("th", {}, element("button", { onclick }, heading));
  });
  $("keys").tHead.append(element("tr", {}, ...headings));
  $("search").oninput = () => show(0);
  $("search").addEventListener("keydown", ({ key }) => key === "Enter" && matches().length && choose(matches()[0]));
  [$("previous").onclick, $("next").onclick] = [() => show(page - 1), () => show(page + 1)];
  seedColours(outcomes);
  show(0);
  drawHistory(chosen, zone);
  darkTheme.addEventListener("change", () => drawHistory(chosen, zone));
}

if ($("keys")) keyTable(dataOf($("keys")));
drawCharts();
darkTheme.addEventListener("change", drawCharts);
