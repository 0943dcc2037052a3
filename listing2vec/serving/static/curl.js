// The shell command that asks the API for the list on the page.

import { isObject } from "./design.js";
import { keptToken } from "./server.js";
import { argumentsOf } from "./view.js";

// Nothing is special between single quotes, so only the quote itself needs care.
const quoted = (word) => (/^[\w.,:/=%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// Invisible characters are written as escapes, so that what is pasted is what was read.
function json(value) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (found) => found.split("").map(escaped).join(""));
}

function parameter([name, value]) {
  if (isObject(value)) return `--data-urlencode ${quoted(`${name}=${json(value)}`)}`;
  const text = [value].flat().map((one) => encodeURIComponent(one ?? "")).join(",");
  return `-d ${quoted(`${name}=${text}`)}`;
}

export function curlFor(view) {
  const url = (route) => quoted(new URL(`v1/${route}`, location.href).href);
  const token = keptToken() ? ['-H "Authorization: Bearer $LISTING2VEC_TOKEN"'] : [];
  if (view.ids.length === 1) {
    const parameters = Object.entries({ listing_id: view.ids[0], ...argumentsOf(view) }).map(parameter);
    return ["curl -G", url("similar"), ...token, ...parameters].join(" ");
  }
  const body = quoted(json({ history: view.ids, ...argumentsOf(view) }));
  return ["curl", url("recommend"), ...token, "-H 'Content-Type: application/json' -d", body].join(" ");
}
