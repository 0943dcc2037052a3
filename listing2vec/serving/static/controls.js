// The form of rules and filters, made from the version's attributes.
//
// A control shows its own part of the design, and calls `edit(path, value)` to change that part
// alone. So a filter that no control can show is never lost by editing another.

import { DEFAULT_CARDS, OPERATOR_WORDS, listAt, valueAt } from "./design.js";
import { element, wordsOf } from "./elements.js";
import { currentView } from "./view.js";

const COORDINATES = ["latitude", "longitude"];
const SHORT_NUMBER = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const LIST_OPERATOR_WORDS = new Map([["any", "has any"], ["all", "has all"], ["not", "has none"]]);

const numberIn = (input) => (input.value === "" ? undefined : Number(input.value));
const row = (...children) => element("label", { class: "setting" }, ...children);
const group = (name, ...inputs) =>
  element("div", { class: "filter", role: "group", "aria-label": name }, element("span", {}, name), ...inputs);

function numberInput(value, attributes, changed) {
  const input = element("input", { type: "number", step: "any", ...attributes });
  input.value = typeof value === "number" ? value : "";
  input.addEventListener("input", () => changed(numberIn(input)));
  return input;
}

const numberAt = ({ design, edit }, path, attributes) =>
  numberInput(valueAt(design, path), attributes, (value) => edit(path, value));

// Ticked, it sets the argument `name` to `value`.
function checkbox({ design, edit }, text, name, value) {
  const input = element("input", { type: "checkbox" });
  input.checked = design[name] === value;
  input.addEventListener("change", () => edit([name], input.checked ? value : undefined));
  return row(text, input);
}

function priceRatio({ design, edit }) {
  const changed = () => {
    const ends = inputs.map((input) => numberIn(input) ?? null);
    edit(["price_ratio"], ends.some((end) => end !== null) ? ends : undefined);
  };
  const inputs = ["Lowest", "Highest"].map((end, place) =>
    numberInput(design.price_ratio?.[place], { min: 0, placeholder: end, "aria-label": `${end} price ratio` }, changed));
  return group("Price, times the listing's", ...inputs);
}

function numberFilter(form, { name, range }) {
  const inputs = ["min", "max"].map((end, place) =>
    numberAt(form, ["where", name, end], {
      "aria-label": `${end} ${wordsOf(name)}`,
      placeholder: `${place ? "to" : "from"} ${SHORT_NUMBER.format(range[place])}`,
    }));
  return group(wordsOf(name), ...inputs);
}

function flagFilter({ design, edit }, { name }) {
  const path = ["where", name, "any"];
  const select = element("select", {}, new Option("any", ""), new Option("yes", "true"), new Option("no", "false"));
  select.value = listAt(design, path).join();
  select.addEventListener("change", () => edit(path, select.value ? select.value === "true" : undefined));
  return row(wordsOf(name), select);
}

// Each value that is entered joins the filter. Another operator takes over the values so far.
function labelFilter({ design, edit }, { name, kind, operators, values }, place) {
  const words = kind === "labels" ? LIST_OPERATOR_WORDS : OPERATOR_WORDS;
  const valuesOf = (one) => listAt(currentView().design, ["where", name, one]);
  const add = (more) => edit(["where", name, operator], [...new Set([...valuesOf(operator), ...more])]);
  let operator = operators.find((one) => valueAt(design, ["where", name, one])) ?? operators[0];

  const options = operators.map((one) => new Option(words.get(one), one, false, one === operator));
  const select = element("select", { "aria-label": `How to match ${wordsOf(name)}` }, ...options);
  select.addEventListener("change", () => {
    const moved = valuesOf(operator);
    edit(["where", name, operator], undefined);
    operator = select.value;
    add(moved);
  });
  const suggestions = element("datalist", { id: `values-${place}` }, ...values.map((one) => new Option("", one)));
  const input = element("input", { list: suggestions.id, placeholder: "Add…", "aria-label": `Add to ${wordsOf(name)}` });
  input.addEventListener("change", () => {
    if (input.value.trim()) add([input.value.trim()]);
    input.value = "";
  });
  return group(wordsOf(name), select, input, suggestions);
}

const FILTER_OF_KIND = { number: numberFilter, flag: flagFilter, label: labelFilter, labels: labelFilter };

function rules(form, attributes) {
  const has = (name) => attributes.some((attribute) => attribute.name === name);
  const whole = (least) => ({ min: least, step: 1 });
  return [
    row("Cards", numberAt(form, ["k"], { ...whole(1), placeholder: DEFAULT_CARDS })),
    row("New listings, at least", numberAt(form, ["new_slots"], whole(0))),
    ...attributes.filter(({ values }) => values).map(({ name }) =>
      row(`Most per ${wordsOf(name)}`, numberAt(form, ["max_per", name], whole(1)))),
    COORDINATES.every(has) && row("Within km", numberAt(form, ["within_km"], { min: 0 })),
    has("price") && priceRatio(form),
    has("market") && checkbox(form, "Any market", "same_market", false),
    has("market") && checkbox(form, "Top up from other markets", "fill", true),
  ];
}

export function controls(attributes, design, edit) {
  const form = { design, edit };
  const filters = attributes
    .filter(({ name }) => !COORDINATES.includes(name))
    .map((attribute, place) => FILTER_OF_KIND[attribute.kind](form, attribute, place));
  return [
    element("fieldset", {}, element("legend", {}, "Rules"), ...rules(form, attributes)),
    element("fieldset", { id: "filters" }, element("legend", {}, "Filters"), ...filters),
  ];
}
