// Draws a view, and the server's answer to it.

import { factsOf, matchCard, neighbourCard } from "./cards.js";
import { curlFor } from "./curl.js";
import { DEFAULT_CARDS, partsOf } from "./design.js";
import { byId, chip, counted, element, joined, money, nameOf } from "./elements.js";
import { drawPlaces, drawTsne } from "./maps.js";
import { keptToken } from "./server.js";
import { SERVED, linkTo } from "./view.js";

const NOTHING = { history: [], listings: [], places: [] };
let shown = NOTHING;

export const isSearch = ({ q, ids }) => Boolean(q) || !ids.length;

// These need no answer, so whatever is in the address can be seen and removed, even if it is refused.
export function showAddress(view) {
  const chips = [...partsOf(view.design)].map(({ text, without }) => [text, { design: without }]);
  if (view.model !== SERVED) chips.unshift([`model ${view.model}`, { model: SERVED }]);
  byId("parts").replaceChildren(...chips.map(([text, changes]) => chip(text, linkTo(changes), { class: "part" })));
  byId("active").hidden = !chips.length;
  for (const link of document.querySelectorAll(".clear")) {
    link.href = linkTo({ design: {} });
    link.hidden = !Object.keys(view.design).length;
  }
  byId("restart").href = linkTo({ ids: [] });
  byId("clicked").hidden = byId("design").hidden = byId("request").hidden = isSearch(view);
  byId("curl").textContent = isSearch(view) ? "" : curlFor(view);
  byId("copy").textContent = "Copy";
}

export function showOverview({ listings, version, models }, { model }) {
  byId("version").textContent = `${counted(listings, "listing")} · ${version}`;
  byId("model").replaceChildren(...models.map((name) => new Option(name, name, false, name === model)));
  byId("model").parentElement.hidden = models.length < 2;
}

function showHistory(ids, known) {
  byId("history").replaceChildren(...ids.map((id, place) => {
    const listing = known?.find((one) => one.listing_id === id);
    const unknown = known && !listing;
    const name = unknown ? `${id} (unknown)` : nameOf(listing ?? { listing_id: id });
    return chip(name, linkTo({ ids: ids.toSpliced(place, 1) }), { class: unknown ? "chip unknown" : "chip", "data-id": id });
  }));
}

function showList(title, hint, cards, notes = []) {
  byId("problem").hidden = byId("token").hidden = byId("empty").hidden = byId("more").hidden = true;
  byId("answer").hidden = byId("list").hidden = false;
  byId("title").textContent = title;
  byId("hint").textContent = hint;
  byId("notes").replaceChildren(...notes.map((note) => element("li", {}, note)));
  byId("cards").replaceChildren(...cards);
}

export function showMatches({ total, listings }, { q }) {
  const unknownId = /^\S*\d\S*$/.test(q) && listings[0]?.listing_id !== q;
  const title = q ? `${counted(total, "listing")} for “${q}”` : "Most clicked listings";
  const hint = total ? "Pick one to design its carousel." : "Try fewer words, or an id.";
  shown = NOTHING;
  document.title = "listing2vec explorer";
  showList(title, hint, [], unknownId ? [`No listing has the id “${q}”.`] : []);
  addMatches({ total, listings });
}

export function addMatches({ total, listings }) {
  byId("cards").append(...listings.map(matchCard));
  byId("more").hidden = byId("cards").children.length >= total;
}

function* shortfalls(cards, fresh, { k = DEFAULT_CARDS, new_slots = 0 }) {
  if (!cards) return;
  if (cards < k) yield `The rules and filters leave ${cards} of the ${k} cards.`;
  if (fresh < Math.min(new_slots, cards)) yield `Too few new listings pass the filters: ${fresh} of ${new_slots}.`;
}

export function showNeighbours(answer, { ids, design }) {
  const { history, listings, notes } = answer;
  const last = history.at(-1);
  const follows = shown.history.some((listing) => ids.includes(listing.listing_id));
  const before = follows ? shown.listings.map((listing) => listing.listing_id) : [];
  const price = last.attributes.price !== null && `price ${money(last.attributes.price)}`;
  const fresh = listings.filter((listing) => listing.new).length;
  shown = answer;
  document.title = `${nameOf(last)} · listing2vec`;
  showHistory(ids, history);
  byId("about").replaceChildren(joined(price, factsOf(last)), element("div", {}, answer.explanation));
  showList(
    ids.length > 1 ? `Recommended after ${ids.length} clicks` : "Similar listings",
    joined(counted(listings.length, "card"), fresh && `${fresh} new`, listings.length && "Click one, and the list follows."),
    listings.map((listing, place) => neighbourCard(listing, place, before, history)),
    [...notes, ...shortfalls(listings.length, fresh, design)],
  );
  byId("empty").hidden = listings.length > 0;
}

// The form and the chips stay, since one of them may be the cause.
export function showProblem(error, { ids }) {
  const locked = error.status === 401;
  shown = NOTHING;
  showHistory(ids);
  byId("about").replaceChildren();
  byId("list").hidden = true;
  byId("answer").hidden = locked;
  byId("design").hidden ||= locked || !byId("controls").children.length;
  byId("token").hidden = !locked;
  byId("problem").hidden = locked;
  byId("cause").textContent = error.message;
  byId("refusal").textContent = locked && keptToken() ? "That is not the server's token." : "";
}

export function showMaps(overview) {
  if (overview) {
    drawPlaces(byId("places"), shown);
    drawTsne(byId("tsne"), shown, overview, byId("zoom").checked);
  }
  byId("maps").hidden = !overview || byId("answer").hidden || (byId("places").hidden && byId("tsne").hidden);
}
