// Making elements and their text. Listings' text is only ever appended, and never parsed as HTML.

export const byId = (id) => document.getElementById(id);

// Children that are false, null or empty are left out.
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

// A link to another view of this page, which is drawn without a reload.
export const viewLink = (href, attributes, text) => element("a", { href, "data-view": "", ...attributes }, text);

export function chip(text, hrefWithout, attributes) {
  const remove = viewLink(hrefWithout, { "aria-label": `Remove ${text}` }, "×");
  return element("li", attributes, element("span", { dir: "auto" }, text), remove);
}

export const nameOf = (listing) => listing.title || listing.listing_id;
export const wordsOf = (attribute) => (attribute === "listing_type" ? "type" : attribute.replaceAll("_", " "));
export const number = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 2 });
export const money = (value) => value.toLocaleString(undefined, { minimumFractionDigits: value % 1 ? 2 : 0 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
