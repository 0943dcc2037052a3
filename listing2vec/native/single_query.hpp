// The commonest queries in one call: a history of ids, under filters that do not depend on it.
//
// These are the steps of `querying/query.py`, made of the same parts. Going back to Python between
// them would take longer than they do. A test holds the two to the same answers.
#pragma once

#include "conditions.hpp"
#include "ids.hpp"
#include "tables.hpp"

class SingleQueries {
 public:
  // `tables` has the stored lists for any market, and then those for the query's own.
  // `scan_limit` is the size of the largest market that is searched without an index.
  SingleQueries(const Ids& ids, const Filter& everything, py::handle rows_by_market,
                const SimpleScore& simple, std::array<std::shared_ptr<Table>, 2> tables,
                std::optional<HistoryRanker> ranker, Index scan_limit, py::type neighbour)
      : ids_(ids),
        everything_(everything),
        rows_by_market_(rows_by_market),
        simple_(simple),
        tables_(tables),
        ranker_(std::move(ranker)),
        scan_limit_(scan_limit),
        neighbour_(neighbour) {}

  // Returns up to `k` neighbours for the clicked ids, none of which is among them. They are in
  // `market`, which is -1 for any, or None for that of the last click.
  //
  // Returns None where the whole query path is needed: for an unknown id, a ranked list that the
  // table lacks, or a search by an index.
  py::object answer(py::iterable clicked, py::iterable conditions, std::optional<int32_t> market,
                    Index k) const {
    const std::vector<Row> history = ids_.rows_of(clicked);
    if (history.empty() || *std::min_element(history.begin(), history.end()) < 0) return py::none();
    const Row *begin = history.data(), *end = begin + history.size();
    const int32_t own_market = everything_.market_of(history.back());
    const int32_t scope = market.value_or(own_market);
    const Filter filter = everything_.narrowed(scope, conditions);

    std::vector<Scored> head;
    const Table* table = tables_[scope == own_market || own_market < 0].get();
    if (history.size() == 1) {
      if (!(table && table->read(history[0], head)) && ranker_) return py::none();
    } else if (ranker_ && !rank(begin, end, *table, head)) {
      return py::none();
    }
    std::vector<Scored> found = filter.first_of(head, k);
    if (Index(found.size()) < k) {
      if ((scope < 0 ? filter.size() : rows_by_market_.length(scope)) > scan_limit_)
        return py::none();
      SimpleQuery query = simple_.query(begin, end, true);
      for (const Scored& entry : found) query.bonuses.push_back({entry.row, NO_SCORE});
      const std::vector<Row> rows =
          scope < 0 ? filter.of_range(0, filter.size())
                    : filter.of_rows(rows_by_market_.begin(scope), rows_by_market_.end(scope));
      const auto rest =
          best_of(simple_.vectors, simple_.prior.data(), rows.data(), rows.size(), query, k);
      append_below(found, rest, ranker_ ? &head : nullptr);
      found.resize(std::min<Index>(k, found.size()));
    }
    return ids_.neighbours_of(neighbour_, found, simple_.vectors,
                              simple_.centre_of(begin, end).data());
  }

 private:
  // Writes a history's ranked candidates. Returns false if the table lacks a click's own.
  bool rank(const Row* begin, const Row* end, const Table& table,
            std::vector<Scored>& ranked) const {
    HistoryCandidates history;
    history.start(
        {std::reverse_iterator(end), std::reverse_iterator(std::max(begin, end - HISTORY_CLICKS))},
        table.lists.width());
    for (const Row click : history.clicks) table.prefetch(click);
    for (const Row click : history.clicks) {
      if (!table.read(click, ranked)) return false;
      history.add_pool(ranked);
    }
    ranked = ranker_->in_order_for(history);
    hide_seen(begin, end, ranked);
    return true;
  }

  Ids ids_;
  Filter everything_;
  Ragged rows_by_market_;
  SimpleScore simple_;
  std::array<std::shared_ptr<Table>, 2> tables_;
  std::optional<HistoryRanker> ranker_;
  Index scan_limit_;
  py::type neighbour_;
};
