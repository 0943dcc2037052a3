// Choosing the listings that the ranker scores, for a single listing and for a history.
#pragma once

#include <numeric>

#include "simple_score.hpp"

// A view of a `retrieval.covisits.Covisits`.
class Covisits {
 public:
  // The columns of `roots`, as `retrieval.covisits.MEASURES` names them.
  enum Measure { WEIGHT, FORWARD, NEXT, PREVIOUS, RECENT, MEASURES };

  explicit Covisits(py::handle source)
      : others_(source.attr("others")), roots_(source.attr("roots").attr("view")("uint16")) {}

  // Writes the square roots of a pair's measures. They are zero if the pair has no co-visit.
  void between(Row row, Row other, float* roots) const {
    const Row* found = std::lower_bound(others_.begin(row), others_.end(row), other);
    const bool exists = found < others_.end(row) && *found == other;
    const uint16_t* halves = roots_.data() + (found - others_.values()) * MEASURES;
    for (int measure = 0; measure < MEASURES; ++measure) {
      roots[measure] = exists ? from_half(halves[measure]) : 0;
    }
  }

  // Returns each row's `count` most co-visited rows, strongest first, padded with NO_ROW.
  py::object strongest(const Array<Row>& rows, Index count) const {
    NewLists lists(rows.size(), count);
    {
      ReleaseGil release(rows.size() > 16);
      std::vector<Scored> entries;
      for (Index line = 0; line < rows.size(); ++line) {
        const Row row = rows.data()[line];
        entries.clear();
        for (int64_t entry = others_.start(row); entry < others_.stop(row); ++entry) {
          entries.push_back({others_.values()[entry], from_half(roots_.data()[entry * MEASURES])});
        }
        sort_by_score(entries);
        lists.put(line, entries);
      }
    }
    return lists.result()[0];
  }

 private:
  Ragged others_;
  Array<uint16_t> roots_;
};

// Returns the first `width` distinct rows that the sources offer each query, padded with NO_ROW. At
// each turn, the source that `turns` names offers its next row. A source has a line for each query,
// or is one list for all. The query itself and every row that is not `shown` are left out.
inline py::object take_turns(const std::vector<Array<Row>>& sources, const Array<int32_t>& turns,
                             const Array<Row>& queries, const Array<bool>& shown, Index width) {
  check_rows(turns, sources.size());
  for (const Array<Row>& source : sources) {
    require(source.ndim() == 1 || (source.ndim() == 2 && source.shape(0) == queries.size()),
            "Each query needs a line.");
    check_rows(source, shown.size(), NO_ROW);
  }
  NewLists lists(queries.size(), width);
  RowNumbers taken;
  std::vector<std::pair<const Row*, const Row*>> unread(sources.size());
  for (Index line = 0, count = turns.size(); line < queries.size(); ++line) {
    for (size_t n = 0; n < sources.size(); ++n) {
      const Index length = sources[n].shape(sources[n].ndim() - 1);
      const Row* first = sources[n].data() + (sources[n].ndim() == 2 ? line * length : 0);
      unread[n] = {first, first + length};
    }
    taken.reset(width);
    for (Index turn = 0; turn < count && Index(taken.rows().size()) < width; ++turn) {
      auto& [next, end] = unread[turns.data()[turn]];
      const Row row = next < end ? *next++ : NO_ROW;
      if (row >= 0 && row != queries.data()[line] && shown.data()[row]) taken.add(row);
    }
    std::copy(taken.rows().begin(), taken.rows().end(), lists.rows(line));
  }
  return lists.result()[0];
}

// Returns each history's latest clicks, latest first, padded with NO_ROW.
inline py::object latest_clicks(py::handle source) {
  const Ragged histories(source);
  Index width = 1;
  for (Index n = 0; n < histories.size(); ++n) width = std::max(width, histories.length(n));
  width = std::min(width, HISTORY_CLICKS);
  NewLists clicks(histories.size(), width);
  for (Index n = 0; n < histories.size(); ++n) {
    const Row* end = histories.end(n);
    std::reverse_copy(end - std::min(width, histories.length(n)), end, clicks.rows(n));
  }
  return clicks.result()[0];
}

// One history and its candidates, with the probability that the network for single listings gives
// each candidate after each click.
class HistoryCandidates {
 public:
  std::vector<Row> clicks;  // latest first
  std::vector<float> weights;
  std::vector<Row> rows;

  // Begins a history. `add_pool` must then be given each click's own ranked candidates in turn,
  // of which there are at most `pool_width`.
  void start(std::vector<Row> latest_clicks, Index pool_width) {
    clicks = std::move(latest_clicks);
    weights = recency_weights(clicks.size(), DECAY);
    offered_.reset(clicks.size() * (pool_width + 1));
    offers_.clear(), offers_.reserve(clicks.size() * pool_width);
    for (const Row click : clicks) offered_.add(click);
    distinct_clicks_ = offered_.rows().size();
    pools_ = 0;
  }

  // A candidate's probability is the softmax of its score in the pool.
  void add_pool(const std::vector<Scored>& pool) {
    const size_t first = offers_.size();
    float total = 0;
    for (const auto [row, score] : pool) {
      offers_.push_back({pools_, offered_.add(row), std::exp(score - pool[0].score)});
      total += offers_.back().probability;
    }
    for (size_t n = first; n < offers_.size(); ++n) offers_[n].probability /= total;
    ++pools_;
  }

  // Takes the clicked listings themselves, and then the likeliest of their ranked candidates.
  void choose(const int32_t* markets, Index width) {
    const std::vector<Row>& offered = offered_.rows();
    std::vector<Scored> priorities(offered.size());
    for (const Offer& offer : offers_) {
      priorities[offer.number].score += weights[offer.age] * offer.probability;
    }
    for (size_t n = 0; n < offered.size(); ++n) {
      priorities[n].row = offered[n];
      if (markets[offered[n]] == markets[clicks[0]]) priorities[n].score *= OWN_MARKET;
      if (Index(n) < distinct_clicks_) priorities[n].score = OWN_MARKET + 1;
    }
    keep_best_in_any_order(priorities, width);
    rows.resize(priorities.size());
    for (size_t n = 0; n < rows.size(); ++n) rows[n] = priorities[n].row;
    look_up_probabilities();
  }

  // Returns the probability of each candidate after the click of that age.
  const float* probabilities(Index age) const { return probabilities_.data() + age * rows.size(); }
  Index distinct_clicks() const { return distinct_clicks_; }

 private:
  static constexpr double DECAY = 0.7;
  // A candidate in the last click's market counts this many times as likely, so that a list
  // within the market has enough of them.
  static constexpr float OWN_MARKET = 2;

  struct Offer {
    int age, number;
    float probability;
  };

  void look_up_probabilities() {
    std::vector<int> columns(offered_.rows().size(), -1);
    for (size_t n = 0; n < rows.size(); ++n) {
      if (const int number = offered_.find(rows[n]); number >= 0) columns[number] = n;
    }
    probabilities_.assign(rows.size() * clicks.size(), 0);
    for (const Offer& offer : offers_) {
      const int column = columns[offer.number];
      if (column >= 0) probabilities_[offer.age * rows.size() + column] = offer.probability;
    }
  }

  RowNumbers offered_;
  std::vector<Offer> offers_;
  std::vector<float> probabilities_;
  Index distinct_clicks_ = 0;
  int pools_ = 0;
};
