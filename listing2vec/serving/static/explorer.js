// Draws the view that the address names, and turns each action into a new address.

import { chip, counted, guestsOf, joined, matchCard, nameOf, neighbourCard, number } from "./cards.js";
import { drawPlaces, drawTsne } from "./maps.js";
import { ask, hasToken, keepToken } from "./server.js";
import { FILTERS, currentView, linkTo } from "./view.js";

const $ = (id) => document.getElementById(id);
const searchBox = $("search").elements.q;
const fields = $("filters").elements;
const NOTHING = { history: [], listings: [], places: [] };
const [OWN_MARKET, ANY_MARKET] = [0, 1];
const TYPING_PAUSE_MS = 200;

let overview = null;
let shown = NOTHING;
let latestRequest = 0;
// While the filters are being edited they lead the address, and a late answer must not reset them.
let editingFilters = false;

async function render() {
  const view = currentView();
  const searching = Boolean(view.q) || !view.ids.length;
  const request = ++latestRequest;
  $("answer").ariaBusy = true;
  try {
    const answer = await (searching
      ? ask(`explorer/search?${new URLSearchParams({ q: view.q })}`)
      : ask("explorer/neighbours", { history: view.ids, same_market: !view.anyMarket, ...view.filters }));
    if (answer.version !== overview?.version) showOverview(await ask("explorer/overview"));
    if (request !== latestRequest) return;
    $("problem").hidden = $("token").hidden = true;
    $("answer").hidden = false;
    $("clicked").hidden = $("filters").hidden = searching;
    (searching ? showMatches : showNeighbours)(answer, view);
  } catch (error) {
    if (request !== latestRequest) return;
    showProblem(error);
  }
  $("answer").ariaBusy = false;
  drawMaps();
}

function showOverview(latest) {
  overview = latest;
  editingFilters = false;
  $("version").textContent = `${counted(overview.listings, "listing")} · ${overview.version}`;
  for (const label of $("filters").querySelectorAll("[data-needs]")) {
    label.hidden = !overview.columns.includes(label.dataset.needs);
  }
  const choices = (blanks, names) => [
    ...blanks.map((text) => new Option(text, "")),
    ...names.toSorted((a, b) => a.localeCompare(b)).map((name) => new Option(name, name)),
  ];
  fields.market.replaceChildren(...choices(["Same market", "Any market"], overview.markets));
  fields.listing_type.replaceChildren(...choices(["Any type"], overview.types));
}

function showMatches({ total, listings }, { q }) {
  shown = NOTHING;
  document.title = "listing2vec explorer";
  $("title").textContent = q ? `${counted(total, "listing")} for “${q}”` : "Most clicked listings";
  $("hint").textContent = total ? "Pick one to see its neighbours." : "Try fewer words, or an id.";
  $("cards").replaceChildren(...listings.map(matchCard));
}

function showNeighbours(answer, { ids, anyMarket, filters }) {
  const last = answer.history.at(-1);
  const follows = shown.history.some((listing) => ids.includes(listing.listing_id));
  const before = follows ? shown.listings.map((listing) => listing.listing_id) : [];
  const known = new Map(answer.history.map((listing) => [listing.listing_id, listing]));
  const price = last.price !== null && `price ${number(last.price)}`;
  shown = answer;
  document.title = `${nameOf(last)} · listing2vec`;
  $("history").replaceChildren(...ids.map((id, place) => chip(id, place, known.get(id))));
  $("about").textContent = joined(last.market, last.listing_type, guestsOf(last), price, answer.explanation);
  $("title").textContent = ids.length > 1 ? `Recommended after ${ids.length} clicks` : "Similar listings";
  $("hint").textContent = answer.listings.length
    ? "Click one, and the recommendations follow."
    : "No listing passes these filters.";
  $("cards").replaceChildren(...answer.listings.map((one, n) => neighbourCard(one, n, before)));
  if (editingFilters) return;
  for (const name of FILTERS) fields[name].value = filters[name] ?? "";
  if (!filters.market) fields.market.selectedIndex = anyMarket ? ANY_MARKET : OWN_MARKET;
}

function showProblem(error) {
  const locked = error.status === 401;
  shown = NOTHING;
  // The filters stay, since one of them may be the cause.
  $("answer").hidden = error.status !== 422;
  $("cards").replaceChildren();
  $("token").hidden = !locked;
  $("problem").hidden = locked && !hasToken();
  $("problem").textContent = locked ? "That is not the server's token." : error.message;
  if (locked) $("token").elements.token.focus();
}

function drawMaps() {
  if (!overview) return;
  drawPlaces($("places"), shown);
  drawTsne($("tsne"), shown, overview, $("zoom").checked);
  $("maps").hidden = $("places").hidden && $("tsne").hidden;
}

function go(link, { replace = false } = {}) {
  if (link !== location.search) history[replace ? "replaceState" : "pushState"](null, "", link);
  return render();
}

async function follow(link) {
  stopEditing();
  searchBox.value = "";
  await go(link);
  $("title").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function restore() {
  stopEditing();
  searchBox.value = currentView().q;
  render();
}

let typingTimer;
function afterTyping(action) {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(action, TYPING_PAUSE_MS);
}

function stopEditing() {
  clearTimeout(typingTimer);
  editingFilters = false;
}

const search = () => go(linkTo({ q: searchBox.value.trim() }), { replace: Boolean(currentView().q) });

function applyFilters() {
  if (!$("filters").reportValidity()) return;
  const filters = Object.fromEntries(new FormData($("filters")));
  go(linkTo({ filters, anyMarket: fields.market.selectedIndex === ANY_MARKET }), { replace: true });
}

// Lights up a listing's card and its markers together.
function highlight(event) {
  const id = event.target.closest("[data-id]")?.dataset.id;
  for (const node of document.querySelectorAll(".card, .chip, .marker")) {
    node.classList.toggle("lit", node.dataset.id === id);
  }
}

searchBox.addEventListener("input", () => afterTyping(search));
$("search").addEventListener("submit", async (event) => {
  event.preventDefault();
  clearTimeout(typingTimer);
  await search();
  const first = $("cards").querySelector(".name");
  const only = $("cards").children.length === 1;
  if (only || first?.closest(".card").dataset.id === currentView().q) first.click();
  else first?.focus();
});
$("filters").addEventListener("input", () => {
  editingFilters = true;
  afterTyping(applyFilters);
});
$("zoom").addEventListener("change", drawMaps);
$("token").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken($("token").elements.token.value.trim());
  render();
});
addEventListener("click", (event) => {
  const link = event.target.closest("a[data-view]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow(link.getAttribute("href"));
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  searchBox.select();
});
addEventListener("pointerover", highlight);
addEventListener("focusin", highlight);
addEventListener("popstate", restore);
restore();
