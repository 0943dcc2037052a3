// The ranker: the features of queries and their candidates, and the candidates in order of score.
#pragma once

#include <memory>

#include "features.hpp"

// Batches of more queries than this let other threads run.
constexpr Index FEW_QUERIES = 8;

// Returns how many rows a line has before its padding.
inline Index unpadded(const Row* rows, Index width) {
  return std::find(rows, rows + width, NO_ROW) - rows;
}

class FeatureSource {
 public:
  FeatureSource(py::handle profiles, py::dict encoders, py::handle covisits, Array<int32_t> markets,
                Index width)
      : attributes_(attributes_of(encoders)),
        covisits_(covisits),
        markets_(markets),
        listings(profiles, attributes_),
        width(width) {
    require(markets.size() == size() && size() > 0, "Each listing needs a market.");
    // Features are named where they are computed, so this computes them for no candidates.
    Features features;
    features.names = &pair_names;
    of_pair(listings, 0, 0, nullptr, 0, features);
    HistoryCandidates history;
    history.clicks = {0}, history.weights = {1};
    features.names = &history_names;
    of_history(history, features);
  }

  Index size() const { return listings.vectors.size(); }
  const int32_t* markets() const { return markets_.data(); }

  void of_pair(const Profiles& queries, Row query, Row own_row, const Row* candidates, Index count,
               Features& out) const {
    pair_features({queries, query, listings, own_row, candidates}, count, covisits_, attributes_,
                  out);
  }

  void of_history(const HistoryCandidates& history, Features& out) const {
    history_features(history, listings, markets(), out);
  }

  // Calls `use(line, features)` for each query in turn. `candidates` has a padded line for each.
  // The queries are the version's `rows`, unless `outsiders` has their profiles.
  template <class Use>
  void each_pair(const Array<Row>& rows, const Array<Row>& candidates, py::handle outsiders,
                 Use use) const {
    require(candidates.ndim() == 2 && candidates.shape(0) == rows.size(),
            "Each query needs a line.");
    std::optional<Profiles> own;
    if (!outsiders.is_none()) own.emplace(outsiders, attributes_);
    require(!own || (own->vectors.size() == rows.size() &&
                     own->vectors.width() == listings.vectors.width()),
            "Each query needs a profile.");
    check_rows(rows, size(), own ? NO_ROW : 0);
    check_rows(candidates, size(), NO_ROW);
    ReleaseGil release(rows.size() > FEW_QUERIES);
    Features features;
    for (Index line = 0; line < rows.size(); ++line) {
      const Row row = rows.data()[line], *others = candidates.data() + line * candidates.shape(1);
      const Index count = unpadded(others, candidates.shape(1));
      of_pair(own ? *own : listings, own ? line : row, row, others, count, features);
      use(line, features);
    }
  }

  // Calls `use(line, history, its first line of pools)` for each line of `clicks` in turn.
  template <class Use>
  void each_history(const Array<Row>& clicks, const Lists& pools, Use use) const {
    require(clicks.ndim() == 2 && clicks.shape(1) <= HISTORY_CLICKS, "Give the latest clicks.");
    check_rows(clicks, size(), NO_ROW);
    pools.check(size());
    ReleaseGil release(clicks.shape(0) > FEW_QUERIES);
    HistoryCandidates history;
    std::vector<Scored> entries;
    for (Index line = 0, pool = 0; line < clicks.shape(0); ++line, pool += history.clicks.size()) {
      const Row* padded = clicks.data() + line * clicks.shape(1);
      const Index length = unpadded(padded, clicks.shape(1));
      require(length > 0 && pool + length <= pools.size(),
              "Each click needs its ranked candidates.");
      history.start({padded, padded + length}, pools.width());
      for (Index age = 0; age < length; ++age) {
        pools.read(pool + age, entries);
        require(
            std::none_of(entries.begin(), entries.end(), [](Scored one) { return one.row < 0; }),
            "A pool has a gap.");
        history.add_pool(entries);
      }
      use(line, history, pool);
    }
  }

  // Returns an array of features by queries by candidates, which is zero for padding.
  Array<float> for_pairs(const Array<Row>& rows, const Array<Row>& candidates,
                         py::handle outsiders) const {
    Array<float> values = zeros(pair_names.size(), rows.size(), candidates.shape(1));
    each_pair(rows, candidates, outsiders,
              [&](Index line, const Features& features) { write(features, line, values); });
    return values;
  }

  // Returns each history's candidates, and their features as `for_pairs` lays them out.
  py::tuple for_histories(const Array<Row>& clicks, py::handle pools) const {
    Array<float> values = zeros(history_names.size(), clicks.shape(0), width);
    NewLists candidates(clicks.shape(0), width);
    Features features;
    each_history(clicks, Lists(pools), [&](Index line, HistoryCandidates& history, Index) {
      history.choose(markets(), width);
      std::copy(history.rows.begin(), history.rows.end(), candidates.rows(line));
      of_history(history, features);
      write(features, line, values);
    });
    return py::make_tuple(candidates.result()[0], values);
  }

 private:
  static std::vector<Attribute> attributes_of(const py::dict& encoders) {
    std::vector<Attribute> attributes;
    for (const auto& [name, encoder] : encoders)
      attributes.emplace_back(name.cast<std::string>(), encoder);
    return attributes;
  }

  static Array<float> zeros(Index features, Index queries, Index candidates) {
    Array<float> values({features, queries, candidates});
    std::fill_n(values.mutable_data(), values.size(), 0.0f);
    return values;
  }

  static void write(const Features& features, Index line, Array<float>& values) {
    const Index queries = values.shape(1), width = values.shape(2);
    for (Index feature = 0; feature < features.count(); ++feature) {
      float* out = values.mutable_data() + (feature * queries + line) * width;
      std::copy_n(features[feature], features.candidates(), out);
    }
  }

  std::vector<Attribute> attributes_;
  Covisits covisits_;
  Array<int32_t> markets_;

 public:
  const Profiles listings;
  const Index width;  // how many candidates a query has
  std::vector<std::string> pair_names, history_names;
};

// Returns the candidates with the network's scores, best first.
inline std::vector<Scored> in_order(const Network& network, const Features& features,
                                    const Row* candidates) {
  std::vector<float> scores(features.candidates());
  network.score(features, scores.data());
  std::vector<Scored> entries(scores.size());
  for (size_t n = 0; n < scores.size(); ++n) entries[n] = {candidates[n], scores[n]};
  sort_by_score(entries);
  return entries;
}

// Turns the listings that a history has seen into NO_ROW. Their scores stay.
inline void hide_seen(const Row* begin, const Row* end, std::vector<Scored>& entries) {
  RowNumbers seen;
  seen.reset(8 * (end - begin));  // With room to spare, most rows are missed at the first try.
  std::for_each(begin, end, [&](Row row) { seen.add(row); });
  for (Scored& entry : entries) {
    if (seen.find(entry.row) >= 0) entry.row = NO_ROW;
  }
}

// The network for single listings, bound to a version's features.
class ListingRanker {
 public:
  ListingRanker(std::shared_ptr<FeatureSource> source, py::handle stored)
      : source(source), network(stored, source->pair_names) {}

  py::tuple ranked(const Array<Row>& rows, const Array<Row>& candidates,
                   py::handle outsiders) const {
    const Index width = candidates.shape(1);
    NewLists lists(rows.size(), width);
    source->each_pair(rows, candidates, outsiders, [&](Index line, const Features& features) {
      lists.put(line, in_order(network, features, candidates.data() + line * width));
    });
    return lists.result();
  }

  std::shared_ptr<const FeatureSource> source;
  Network network;
};

// The network for histories, bound to a version's features.
class HistoryRanker {
 public:
  HistoryRanker(std::shared_ptr<FeatureSource> source, py::handle stored)
      : source_(source), network_(stored, source->history_names) {}

  // Chooses a history's candidates, and returns them in order.
  std::vector<Scored> in_order_for(HistoryCandidates& history) const {
    static thread_local Features features;
    history.choose(source_->markets(), source_->width);
    source_->of_history(history, features);
    return in_order(network_, features, history.rows.data());
  }

  // Returns each history's candidates in order. `clicks` are its `latest_clicks`, and `pools` has
  // the ranked candidates of each of those.
  //
  // With `exclude_seen`, a history of one click has that listing's own list, and the others go
  // through `hide_seen`.
  py::tuple ranked(py::handle histories_source, const Array<Row>& clicks, py::handle pools_source,
                   bool exclude_seen) const {
    const Ragged histories(histories_source);
    const Lists pools(pools_source);
    require(histories.size() == clicks.shape(0), "Each history needs its latest clicks.");
    NewLists lists(histories.size(), source_->width);
    source_->each_history(clicks, pools, [&](Index line, HistoryCandidates& history, Index pool) {
      if (exclude_seen && history.clicks.size() == 1) return lists.copy(line, pools, pool);
      std::vector<Scored> entries = in_order_for(history);
      if (exclude_seen) hide_seen(histories.begin(line), histories.end(line), entries);
      lists.put(line, entries);
    });
    return lists.result();
  }

 private:
  std::shared_ptr<const FeatureSource> source_;
  Network network_;
};
