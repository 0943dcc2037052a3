// A design is a carousel's filters and rules, as the arguments that the routes take. It may come
// from a link that is old or mistyped, so nothing here assumes that it is valid: the server judges.

import { wordsOf } from "./elements.js";

export const DEFAULT_CARDS = 12;
export const OPERATOR_WORDS = new Map(Object.entries({
  any: "is", not: "is not", all: "has", min: "≥", max: "≤", above: ">", below: "<",
}));

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
export const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

export function valueAt(node, path) {
  return path.reduce((inner, key) => (isObject(inner) && Object.hasOwn(inner, key) ? inner[key] : undefined), node);
}

// A copy with `value` at `path`. An undefined value or an empty list removes the entry, and with it
// any object that it leaves empty.
export function withValue(node, [key, ...rest], value) {
  const inner = rest.length ? withValue(valueAt(node, [key]), rest, value) : value;
  const isEmpty = inner === undefined || (typeof inner === "object" && !Object.keys(inner ?? {}).length);
  const { [key]: replaced, ...others } = isObject(node) ? node : {};
  return isEmpty ? others : { ...others, [key]: inner };
}

export const listAt = (design, path) => [valueAt(design, path) ?? []].flat();

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const yesOrNo = (value) => (typeof value === "boolean" ? (value ? "yes" : "no") : asText(value));

function ratioWords([low, high]) {
  if (low === null) return `price up to ${asText(high)}× the listing's`;
  return high === null ? `price from ${asText(low)}× the listing's` : `price ${asText(low)}× to ${asText(high)}× the listing's`;
}

function ruleWords(name, value) {
  if (name === "k") return `${asText(value)} cards`;
  if (name === "within_km") return `within ${asText(value)} km`;
  if (name === "new_slots") return `at least ${asText(value)} new`;
  if (name === "price_ratio" && Array.isArray(value) && value.length === 2) return ratioWords(value);
  if (name === "same_market" && value === false) return "any market";
  if (name === "fill" && value === true) return "topped up from other markets";
  return `${name} = ${asText(value)}`;
}

function* conditions(design, name, operators) {
  if (!Object.keys(operators).length) yield { text: wordsOf(name), without: withValue(design, ["where", name]) };
  for (const [operator, operand] of Object.entries(operators)) {
    const values = [operand].flat();
    const start = `${wordsOf(name)} ${OPERATOR_WORDS.get(operator) ?? operator}`;
    if (!values.length) yield { text: `${start} nothing`, without: withValue(design, ["where", name, operator]) };
    for (const [place, value] of values.entries()) {
      const without = withValue(design, ["where", name, operator], values.toSpliced(place, 1));
      yield { text: `${start} ${yesOrNo(value)}`, without };
    }
  }
}

// Each part of a design in words, with the design that is left without it.
export function* partsOf(design) {
  for (const [name, value] of Object.entries(design)) {
    if (name === "where" && isObject(value)) {
      for (const [attribute, operators] of Object.entries(value)) yield* conditions(design, attribute, operators);
    } else if (name === "max_per" && isObject(value)) {
      for (const [attribute, most] of Object.entries(value)) {
        yield { text: `at most ${asText(most)} per ${wordsOf(attribute)}`, without: withValue(design, [name, attribute]) };
      }
    } else {
      yield { text: ruleWords(name, value), without: withValue(design, [name]) };
    }
  }
}
