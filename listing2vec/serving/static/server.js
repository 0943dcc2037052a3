// Calls to the server. The token stays in this tab, and never enters a link.

const TOKEN = "listing2vec-token";

export const hasToken = () => TOKEN in sessionStorage;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(failure.detail), { status: response.status });
}

export const ask = async (path, body) => (await call(path, body)).json();
