// What is on the page is all in its address, so any view can be shared, reloaded or gone back to.
// A view has a search `q` or the clicked `ids`, the `model` to ask, and a `design`.

import { asText, isObject, mapValues, withValue } from "./design.js";

export const SERVED = "served";
const ARGUMENTS = ["k", "same_market", "fill", "where", "within_km", "price_ratio", "max_per", "new_slots"];
const LABEL_SPELLINGS = ["market", "listing_type"];
const BOUND_SPELLINGS = { min_price: ["price", "min"], max_price: ["price", "max"], min_capacity: ["capacity", "min"] };

// Text that is not JSON stays text, for the server to refuse in its own words.
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

// Each entry of `where` is kept in its long form, such as {"any": ["a"]} for ["a"].
function designIn(address) {
  const given = (name) => address.get(name);
  let design = Object.fromEntries(ARGUMENTS.filter(given).map((name) => [name, parsed(given(name))]));
  if (typeof design.price_ratio === "string") design.price_ratio = parsed(`[${design.price_ratio}]`);
  if (isObject(design.where)) design.where = mapValues(design.where, (one) => (isObject(one) ? one : { any: one }));
  for (const name of LABEL_SPELLINGS.filter(given)) {
    design = withValue(design, ["where", name, "any"], [given(name)]);
  }
  for (const name of Object.keys(BOUND_SPELLINGS).filter(given)) {
    design = withValue(design, ["where", ...BOUND_SPELLINGS[name]], parsed(given(name)));
  }
  return design;
}

export function currentView() {
  const address = new URLSearchParams(location.search);
  return {
    q: address.get("q") ?? "",
    ids: address.getAll("id"),
    model: address.get("model") || SERVED,
    design: designIn(address),
  };
}

// The model and the design as a person would write them for a route.
export function argumentsOf({ model, design }) {
  const given = model === SERVED ? { ...design } : { model, ...design };
  const short = (operators) => (Object.keys(operators).join() === "any" ? operators.any : operators);
  if (isObject(given.where)) given.where = mapValues(given.where, short);
  return given;
}

export function linkTo(changes) {
  const view = { ...currentView(), ...changes };
  const others = Object.entries(mapValues({ ...argumentsOf(view), q: view.q }, asText)).filter(([, text]) => text);
  return `?${new URLSearchParams([...view.ids.map((id) => ["id", id]), ...others])}`;
}

export const linkAfterClick = (id) =>
  linkTo({ q: "", ids: [...currentView().ids.filter((other) => other !== id), id] });
