// A link cannot carry the token, so this page fetches its own address with it, and becomes the answer.

const TOKEN = "listing2vec-token"; // Kept for this tab only, and shared with the explorer.
const form = document.querySelector("form");

function ask(problem) {
  form.hidden = false;
  form.querySelector("p").textContent = problem;
  form.elements.token.select();
  form.elements.token.focus();
}

async function show() {
  // A header holds bytes, and the server compares them with its token in UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(TOKEN)));
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(location.href, { headers }).catch(() => null);
  if (!response) return ask("The server cannot be reached.");
  if (response.status === 401) return ask("That is not the server's token.");
  if (!response.headers.get("Content-Type").includes("html")) return ask((await response.json()).detail);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.documentElement.replaceWith(page.documentElement);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN, form.elements.token.value.trim());
  show();
});
if (TOKEN in sessionStorage) show();
else ask("");
