// Reading a table of stored lists, and bringing its lists up to date with a changed catalogue.
#pragma once

#include <atomic>

#include "ranker.hpp"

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

 private:
  Index line(Row row) const { return row >= 0 && row < lines_.size() ? lines_.data()[row] : -1; }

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
  RevisedTable(const Table& table, const ListingRanker& ranker, const Array<Row>& edited,
               const Array<Row>& arrivals, const Array<bool>& shown)
      : Table(table), ranker_(ranker), states_(ranker.source->size()), holds_(states_.size()) {
    const Index size = states_.size();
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
  // About these shares of a list's candidates are the query's nearest listings.
  static constexpr double NEAREST_ANYWHERE = 0.5, NEAREST_IN_MARKET = 0.3;

  struct Arrival {
    Row row;
    int32_t market;
  };

  // Returns the arrivals that are among the query's nearest, in any market or in its own. The
  // list's own candidates stand in for all the other listings.
  std::vector<Row> arrivals_near(Row row, const std::vector<Scored>& list) const {
    if (arrivals_.empty()) return {};
    const Rows<float>& vectors = ranker_.source->listings.vectors;
    const int32_t *markets = ranker_.source->markets(), market = markets[row];
    const float* query = vectors[row];
    const auto in_market = [&](int32_t other) { return market >= 0 && other == market; };
    const auto cosine = [&](const float* vector) { return dot(query, vector, vectors.width()); };
    const Index wanted_anywhere = std::ceil(NEAREST_ANYWHERE * lists.width());
    const Index wanted_within = std::ceil(NEAREST_IN_MARKET * lists.width());

    // Reading the candidates from memory is most of the work, so they are asked for well ahead.
    // One that is no arrival still has the vector that the table was made with.
    const Index size = list.size(), ahead = std::min(size, wanted_anywhere);
    const auto prefetch = [&](Index n) {
      const Row other = list[n].row;
      vectors.prefetch(other), __builtin_prefetch(markets + other);
    };
    std::vector<float> cosines(arrivals_.size());
    float nearest = NO_SCORE, nearest_within = NO_SCORE;
    for (size_t n = 0; n < arrivals_.size(); ++n) {
      if (n % 4 == 0 && Index(n / 4) < ahead) prefetch(n / 4);
      nearest = std::max(nearest, cosines[n] = cosine(&arrival_vectors_[n * vectors.width()]));
      if (in_market(arrivals_[n].market)) nearest_within = std::max(nearest_within, cosines[n]);
    }
    // Mostly, enough candidates are nearer than the nearest arrival, which settles it.
    Index room = wanted_anywhere, room_within = nearest_within > NO_SCORE ? wanted_within : 0;
    for (Index n = 0, asked = std::min<Index>(ahead, (arrivals_.size() + 3) / 4); n < size; ++n) {
      while (asked < std::min(size, n + std::max(room, room_within) + 4)) prefetch(asked++);
      const Row other = list[n].row;
      if (states_[other] & ARRIVED) continue;
      const float own = cosine(vectors.in_base(other));
      room -= own >= nearest;
      room_within -= (own >= nearest_within) & in_market(markets[other]);
      if (room <= 0 && room_within <= 0) return {};
    }

    std::vector<Row> found;
    const auto search = [&](Index wanted, auto in_scope) {
      std::vector<Scored> entries;
      for (const Scored& entry : list) {
        if (states_[entry.row] & ARRIVED || !in_scope(markets[entry.row])) continue;
        entries.push_back({entry.row, cosine(vectors.in_base(entry.row))});
      }
      for (size_t n = 0; n < arrivals_.size(); ++n) {
        if (in_scope(arrivals_[n].market)) entries.push_back({arrivals_[n].row, cosines[n]});
      }
      keep_best_in_any_order(entries, wanted);
      for (const Scored& entry : entries) {
        if (states_[entry.row] & ARRIVED) found.push_back(entry.row);
      }
    };
    if (room > 0) search(wanted_anywhere, [](int32_t) { return true; });
    if (room_within > 0) search(wanted_within, in_market);
    std::sort(found.begin(), found.end());
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
  }

  ListingRanker ranker_;
  std::vector<uint8_t> states_;
  std::vector<Arrival> arrivals_;
  std::vector<float> arrival_vectors_;
  mutable std::vector<std::atomic<bool>> holds_;  // marks the lists that need no revision
};
