// Listings as cards and chips. Their text is only ever appended as text, never parsed as HTML.

import { currentView, linkAfterClick, linkTo } from "./view.js";

export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

export const nameOf = (listing) => listing.title || listing.listing_id;
export const number = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 2 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const guestsOf = ({ capacity }) => capacity && counted(capacity, "guest");

const link = (href, attributes, text) => element("a", { href, "data-view": "", ...attributes }, text);
const badge = (kind, text, title = "") => element("span", { class: `badge ${kind}`, title }, text);

function card(listing, { rank, href, move, figures, action }) {
  const { listing_id: id, price, cold_start, source, active } = listing;
  const name = link(href, { class: "name", dir: "auto", title: nameOf(listing) }, nameOf(listing));
  return element("li", { class: "card", "data-id": id },
    element("div", { class: "top" }, rank && element("span", { class: "rank" }, String(rank)), name),
    element("div", { class: "facts" }, joined(listing.market, listing.listing_type)),
    element("div", { class: "row" },
      price !== null && element("b", { class: "price" }, number(price)),
      element("span", { class: "facts" }, guestsOf(listing)),
      cold_start && badge("cold", "cold start", `Never trained. Its vector's rule: ${source}`),
      active === false && badge("", "inactive"),
    ),
    element("div", { class: "figures" }, figures),
    element("div", { class: "row" }, element("code", {}, listing.title && id), move, action),
  );
}

export function matchCard(listing) {
  const id = listing.listing_id;
  return card(listing, {
    href: linkTo({ ids: [id] }),
    figures: counted(listing.clicks, "click"),
    action: currentView().ids.length && link(linkAfterClick(id), { class: "quiet" }, "Add to history"),
  });
}

// `before` holds the ids of the previous answer, to show how this one moved.
export function neighbourCard(listing, place, before) {
  const id = listing.listing_id;
  const was = before.indexOf(id);
  const moved = `${was > place ? "▲" : "▼"} ${Math.abs(was - place)}`;
  const change = was < 0 ? badge("up", "▲ in", "Not in the last answer")
    : was !== place && badge(was > place ? "up" : "", moved, `Was number ${was + 1}`);
  const label = `Start here: ${nameOf(listing)}`;
  return card(listing, {
    rank: place + 1,
    href: linkAfterClick(id),
    move: before.length && change,
    figures: `score ${listing.score.toFixed(2)} · cosine ${listing.cosine.toFixed(2)}`,
    action: link(linkTo({ ids: [id] }), { class: "quiet", "aria-label": label }, "Start here"),
  });
}

export function chip(id, place, listing) {
  const name = listing ? nameOf(listing) : `${id} (unknown)`;
  const without = linkTo({ ids: currentView().ids.toSpliced(place, 1) });
  return element("li", { class: listing ? "chip" : "chip unknown", "data-id": id },
    element("span", { dir: "auto", title: name }, name),
    link(without, { "aria-label": `Remove ${name}` }, "×"),
  );
}
