// What is on the page is all in its address, so any view can be shared, reloaded or gone back to.

export const FILTERS = ["market", "listing_type", "min_price", "max_price", "min_capacity", "k"];

export function currentView() {
  const address = new URLSearchParams(location.search);
  return {
    q: address.get("q") ?? "",
    ids: address.getAll("id"),
    anyMarket: address.get("same_market") === "false",
    filters: Object.fromEntries([...address].filter(([n, value]) => FILTERS.includes(n) && value)),
  };
}

export function linkTo(changes) {
  const { q, ids, anyMarket, filters } = { ...currentView(), q: "", ...changes };
  const others = { ...filters, same_market: anyMarket && "false", q };
  const given = Object.entries(others).filter(([, value]) => value);
  return `?${new URLSearchParams([...ids.map((id) => ["id", id]), ...given])}`;
}

export const linkAfterClick = (id) =>
  linkTo({ ids: [...currentView().ids.filter((other) => other !== id), id] });
