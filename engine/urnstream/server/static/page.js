// The list of keys, and the view, which is kept in the address: #key=A&key=B&search=TEXT&page=2
import { Freshness, Locked, arrange, ask, flags, put } from "./asking.js";
import { Card } from "./card.js";
import { showTiles } from "./tiles.js";

const PAGE_SIZE = 14;
const MOST_WATCHED = 8;
const LONG_KEY = 24;
const POLL_MS = 700;

const engine = new Freshness(), listing = new Freshness();
let status = null, view = readView(), cards = new Map(), rows = new Map(), range = "";
let opensBusiest = !location.hash;

function readView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const keys = [...new Set(given.getAll("key"))].filter(Boolean).slice(0, MOST_WATCHED);
  return { keys, search: given.get("search") ?? "", page: Math.min(Math.max(parseInt(given.get("page")) || 1, 1), 1e6) };
}

function address({ keys, search, page }) {
  const parts = [...keys.map((key) => ["key", key]), search && ["search", search], page > 1 && ["page", page]];
  return `#${new URLSearchParams(parts.filter(Boolean))}`;
}

/** Back undoes a choice of keys, but not each letter of a search. */
function change(changes, how = "replaceState") {
  history[how](null, "", address({ ...view, ...changes }));
  showView();
}

function watch(keys) {
  opensBusiest = false;
  change({ keys }, "pushState");
}

function showView() {
  const before = view;
  view = readView();
  if ($("search").value.trim() !== view.search) $("search").value = view.search;
  document.title = [...view.keys.map((key) => shortened(key, 30)), "urnstream"].join(" · ");
  for (const [key, card] of cards) if (!view.keys.includes(key)) card.remove();
  const close = (key) => () => watch(view.keys.filter((other) => other !== key));
  cards = new Map(view.keys.map((key) => [key, cards.get(key) ?? new Card(key, close(key))]));
  const added = [...cards.values()].filter((card) => !card.node.isConnected);
  arrange($("watched"), [...cards.values()].map((card) => card.node));
  markRows();
  if (!status) return;
  for (const card of added) card.renew(status);
  if (view.search !== before.search || view.page !== before.page) listing.renew(showKeys);
}

function open(key) {
  watch([key]);
  cards.get(key).node.scrollIntoView({ block: "nearest" });
}

function keyRow(key) {
  const onchange = ({ target }) => watch(target.checked ? [...view.keys, key] : view.keys.filter((other) => other !== key));
  const box = element("input", { type: "checkbox", ariaLabel: `Watch ${key} beside the others`, onchange });
  const link = element("a", { href: address({ keys: [key] }), title: key }, shortened(key));
  const onclick = (event) => {
    if (event.target.closest("td") === box.parentNode || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    open(key);
  };
  const cells = [[link, element("span")], [], [], [], [box]].map((children) => element("td", {}, ...children));
  cells[2].className = "name";
  return element("tr", { onclick }, ...cells);
}

function markRows() {
  for (const [key, row] of rows) {
    const checked = cards.has(key);
    row.classList.toggle("chosen", checked);
    Object.assign(row.querySelector("input"), { checked, disabled: !checked && cards.size >= MOST_WATCHED });
  }
}

async function showKeys() {
  const { search, page } = view, offset = (page - 1) * PAGE_SIZE;
  const found = await ask(`keys?${new URLSearchParams({ search, offset, limit: PAGE_SIZE })}`);
  const keys = found.keys.map(({ key }) => key), last = Math.max(1, Math.ceil(found.total / PAGE_SIZE));
  const answers = await ask("forecasts", { keys, layout: "long", top: 1 });
  if (search !== view.search || page !== view.page) return;
  if (page > last) return change({ page: last });
  rows = new Map(answers.map((answer, i) => {
    const row = rows.get(answer.key) ?? keyRow(answer.key), [best] = answer.rows;
    const texts = [whole(found.keys[i].seq), best ? shortened(outcomeName(best.label), 40) : "", best ? percent(best.p) : ""];
    texts.forEach((text, place) => put(row.cells[place + 1], text));
    row.querySelector("span").replaceChildren(...flags({ ...best, ...answer }));
    return [answer.key, row];
  }));
  arrange($("keys"), [...rows.values()]);
  $("keys").parentNode.classList.toggle("folds", keys.some((key) => key.length > LONG_KEY));
  markRows();
  range = found.total ? `${whole(offset + 1)}–${whole(offset + keys.length)} of ${counted(found.total, "key")}` : "No keys";
  [$("previous").disabled, $("next").disabled] = [page === 1, page === last];
  if (opensBusiest && keys.length) {
    opensBusiest = false;
    change({ keys: keys.slice(0, 1) });
  }
}

async function showStatus() {
  status = await ask("status");
  seedColours(status.outcomes ?? []);
  showTiles(status);
}

function showHealth() {
  const locked = engine.error instanceof Locked, { trouble } = engine, well = !trouble && status?.status === "ok";
  put($("health"), locked ? "locked" : trouble ? "no answer" : status?.status ?? "connecting");
  put($("detail"), trouble || (status?.detail ?? ""));
  $("health").className = well ? "ok" : "";
  $("login").hidden = !locked;
  $("tiles").classList.toggle("stale", Boolean(trouble));
  $("list").classList.toggle("stale", !well || Boolean(listing.trouble));
  put($("range"), listing.trouble || range);
  for (const card of cards.values()) card.showTrouble(well);
}

async function poll(work) {
  for (;;) {
    await work();
    showHealth();
    await new Promise((done) => setTimeout(done, POLL_MS));
  }
}

$("search").oninput = () => change({ search: $("search").value.trim(), page: 1 });
$("finder").onsubmit = async (event) => {
  event.preventDefault();
  await listing.renew(showKeys);
  const key = rows.has(view.search) ? view.search : [...rows.keys()][0];
  if (key && !listing.error) open(key);
};
$("previous").onclick = () => change({ page: view.page - 1 });
$("next").onclick = () => change({ page: view.page + 1 });
$("login").onsubmit = async (event) => {
  event.preventDefault();
  sessionStorage.token = $("token").value.trim();
  await engine.renew(showStatus);
  $("token").select();
  showHealth();
};
onpopstate = showView;
document.onvisibilitychange = showHealth;
setInterval(showHealth, 500);

showView();
// Health has a loop of its own, so that it shows while the engine holds up the forecasts.
poll(() => engine.renew(showStatus));
poll(async () => {
  if (!status) return;
  await listing.renew(showKeys);
  for (const card of cards.values()) await card.renew(status);
});
