// Reading a table of stored lists, and bringing its lists up to date with a changed catalogue.
#pragma once

#include <atomic>

#include "ranker.hpp"

// How near to a query a listing must be to count among its nearest, in any market and in its own.
// The query's list stands in for all other listings.
struct CosineFloors {
  // About these shares of a list's candidates are the query's nearest listings.
  static constexpr double ANYWHERE = 0.5, IN_MARKET = 0.3;
  float anywhere, in_market;

  // It uses the vectors that the table was made with.
  static CosineFloors of(const FeatureSource& source, Row row, const std::vector<Scored>& list) {
    const Rows<float>& vectors = source.listings.vectors;
    const int32_t* markets = source.markets();
    for (const Scored& entry : list) vectors.prefetch(entry.row);
    std::vector<float> all, near;
    for (const Scored& entry : list) {
      all.push_back(dot(vectors.in_base(row), vectors.in_base(entry.row), vectors.width()));
      if (markets[entry.row] == markets[row]) near.push_back(all.back());
    }
    const auto floor = [&](std::vector<float>& cosines, double share) {
      const size_t last = std::ceil(share * source.width) - 1;
      if (last >= cosines.size()) return NO_SCORE;
      std::nth_element(cosines.begin(), cosines.begin() + last, cosines.end(), std::greater());
      return cosines[last];
    };
    return {floor(all, ANYWHERE), floor(near, IN_MARKET)};
  }
};

inline Array<float> cosine_floors(const FeatureSource& source, const Array<Row>& rows,
                                  py::handle lists_source) {
  const Lists lists(lists_source);
  require(lists.size() == rows.size(), "Each row needs a list.");
  check_rows(rows, source.size()), lists.check(source.size());
  Array<float> floors({rows.size(), Index(2)});
  float* values = floors.mutable_data();
  ReleaseGil release(true);
  std::vector<Scored> list;
  for (Index line = 0; line < lists.size(); ++line) {
    lists.read(line, list);
    const CosineFloors own = CosineFloors::of(source, rows.data()[line], list);
    values[2 * line] = own.anywhere, values[2 * line + 1] = own.in_market;
  }
  return floors;
}

// A view of a `retrieval.tables.ListTable`.
class Table {
 public:
  explicit Table(py::handle source)
      : lists(py::object(source.attr("lists"))), lines_(py::object(source.attr("lines"))) {}
  Table(const Table&) = default;
  virtual ~Table() = default;

  // Writes a row's list, and returns whether the table has one.
  virtual bool read(Row row, std::vector<Scored>& list) const {
    list.clear();
    if (const Index at = line(row); at >= 0) lists.read(at, list);
    return !list.empty();
  }

  [[gnu::always_inline]] void prefetch(Row row) const {
    const Index at = line(row);
    for (Index n = 0; at >= 0 && n < lists.width(); n += 16) {
      __builtin_prefetch(lists.rows(at) + n), __builtin_prefetch(lists.scores(at) + n);
    }
  }

  // Returns the lists of these rows, and the positions of those that it lacks, which are empty.
  py::tuple lookup(const Array<Row>& rows) const {
    NewLists found(rows.size(), lists.width());
    std::vector<Index> missing;
    {
      ReleaseGil release(rows.size() > HISTORY_CLICKS);
      std::vector<Scored> list;
      for (Index n = 0; n < rows.size(); ++n) {
        if (read(rows.data()[n], list))
          found.put(n, list);
        else
          missing.push_back(n);
      }
    }
    return found.result(missing);
  }

  const Lists lists;

 protected:
  Index line(Row row) const { return row >= 0 && row < lines_.size() ? lines_.data()[row] : -1; }

 private:
  Array<int32_t> lines_;
};

// The ranker's table under a catalogue that has changed since the table was made.
//
// A list has its edited listings scored again, and takes in the arrivals that are among the
// query's nearest listings. An arrival's own list is missing, so the caller gathers it anew. A list
// is revised when it is read, so a change costs nothing until then.
class RevisedTable : public Table {
 public:
  // `edited` are the rows whose scores may differ. `arrivals` are those of them that the table's
  // searches could not find where they now are. `shown` marks the rows that may be candidates.
  // Without stored `floors`, a list's are computed when it is read.
  RevisedTable(const Table& table, std::optional<Array<float>> floors, const ListingRanker& ranker,
               const Array<Row>& edited, const Array<Row>& arrivals, const Array<bool>& shown)
      : Table(table),
        floors_(std::move(floors)),
        ranker_(ranker),
        states_(ranker.source->size()),
        holds_(states_.size()) {
    const Index size = states_.size();
    require(!floors_ || floors_->size() == 2 * lists.size(), "Each list needs two floors.");
    require(shown.size() == size, "Each listing is shown or not.");
    check_rows(edited, size), check_rows(arrivals, size);
    for (Row row = 0; row < size; ++row) states_[row] = shown.data()[row] ? 0 : HIDDEN;
    for (Index n = 0; n < edited.size(); ++n) states_[edited.data()[n]] |= EDITED;
    const Rows<float>& vectors = ranker.source->listings.vectors;
    for (Index n = 0; n < arrivals.size(); ++n) {
      const Row row = arrivals.data()[n];
      states_[row] |= ARRIVED;
      if (!shown.data()[row]) continue;
      arrivals_.push_back({row, ranker.source->markets()[row]});
      arrival_vectors_.insert(arrival_vectors_.end(), vectors[row], vectors[row] + vectors.width());
    }
  }

  bool read(Row row, std::vector<Scored>& list) const override {
    if (row >= 0) ranker_.source->listings.vectors.prefetch(row);
    if (floors_ && line(row) >= 0) __builtin_prefetch(floors_->data() + 2 * line(row));
    if (!Table::read(row, list) || states_[row] & ARRIVED) return list.clear(), false;
    if (holds_[row].load(std::memory_order_relaxed)) return true;

    for (const Scored& entry : list) __builtin_prefetch(&states_[entry.row]);
    std::vector<Row> stale = arrivals_near(row, list);
    uint8_t states = states_[row];
    for (const Scored& entry : list) states |= states_[entry.row];
    std::vector<Scored> kept;
    if (states & EDITED || !stale.empty()) {
      for (const Scored& entry : list) {
        const uint8_t state = states_[entry.row];
        if (state & HIDDEN) continue;
        if (!((state | states_[row]) & EDITED))
          kept.push_back(entry);
        else if (!std::count(stale.begin(), stale.end(), entry.row))
          stale.push_back(entry.row);
      }
    }
    if (stale.empty()) {  // Filters skip a hidden listing, so it alone is no reason to revise.
      holds_[row].store(true, std::memory_order_relaxed);
      return true;
    }
    const FeatureSource& source = *ranker_.source;
    static thread_local Features features;
    source.of_pair(source.listings, row, row, stale.data(), stale.size(), features);
    const std::vector<Scored> fresh = in_order(ranker_.network, features, stale.data());
    list.resize(kept.size() + fresh.size());
    std::merge(kept.begin(), kept.end(), fresh.begin(), fresh.end(), list.begin(), scores_higher);
    list.resize(std::min<Index>(list.size(), lists.width()));
    return true;
  }

 private:
  enum State : uint8_t { EDITED = 1, ARRIVED = 2, HIDDEN = 4 };

  struct Arrival {
    Row row;
    int32_t market;
  };

  // Returns the arrivals that are among the query's nearest, in any market or in its own.
  std::vector<Row> arrivals_near(Row row, const std::vector<Scored>& list) const {
    if (arrivals_.empty()) return {};
    const FeatureSource& source = *ranker_.source;
    const float* stored = floors_ ? floors_->data() + 2 * line(row) : nullptr;
    const CosineFloors floors =
        stored ? CosineFloors{stored[0], stored[1]} : CosineFloors::of(source, row, list);
    const float* query = source.listings.vectors[row];
    const Index dim = source.listings.vectors.width();
    const int32_t market = source.markets()[row];
    std::vector<Scored> anywhere, in_market;
    for (size_t n = 0; n < arrivals_.size(); ++n) {
      const Scored arrival{arrivals_[n].row, dot(query, &arrival_vectors_[n * dim], dim)};
      if (arrival.score > floors.anywhere) anywhere.push_back(arrival);
      if (market >= 0 && arrivals_[n].market == market && arrival.score > floors.in_market)
        in_market.push_back(arrival);
    }
    keep_best_in_any_order(anywhere, std::ceil(CosineFloors::ANYWHERE * source.width));
    keep_best_in_any_order(in_market, std::ceil(CosineFloors::IN_MARKET * source.width));
    RowNumbers found;
    found.reset(anywhere.size() + in_market.size());
    for (const Scored& arrival : anywhere) found.add(arrival.row);
    for (const Scored& arrival : in_market) found.add(arrival.row);
    return found.rows();
  }

  std::optional<Array<float>> floors_;
  ListingRanker ranker_;
  std::vector<uint8_t> states_;
  std::vector<Arrival> arrivals_;
  std::vector<float> arrival_vectors_;
  mutable std::vector<std::atomic<bool>> holds_;  // marks the lists that need no revision
};
