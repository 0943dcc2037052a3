// Every feature that the ranker weighs, defined once for fitting and for serving.
//
// To add a feature, call `out.add` in a function here. The next run fits a weight for it, and
// versions that were fitted without it ignore it.
//
// A version's `ranker.json` refers to features by name, so the names are part of the store's
// format. `docs/ranking.md` lists them. Never rename a feature, or change what it means.
#pragma once

#include <array>

#include "candidates.hpp"
#include "network.hpp"
#include "profiles.hpp"

// The columns of a listing's `stats`, which `ranking/features.py` describes.
enum Stat { POPULARITY, SPIKE, TREND, SEASON, ENDING, RETURNING, UNTRAINED, STATS };
constexpr const char* STAT_NAMES[STATS] = {"popularity", "spike",     "trend",    "season",
                                           "ending",     "returning", "untrained"};

// An attribute that the content model encodes. Its encoder's `profile_kind` says how two listings'
// profiles are compared.
struct Attribute {
  enum Kind { TOKENS, LABEL, PLACE, NUMBER, VECTOR };

  Attribute(const std::string& name, py::handle encoder) : group("attribute " + name) {
    const py::tuple kinds = py::make_tuple("tokens", "label", "place", "number", "vector");
    kind = Kind(kinds.attr("index")(encoder.attr("profile_kind")).cast<int>());
    if (kind == LABEL)
      hashes = py::object(encoder.attr("hashes")), idf = py::object(encoder.attr("idf"));
  }

  // Returns the inverse document frequency of a label's hash. The last is that of any unknown one.
  float rarity(uint32_t hash) const {
    const uint32_t *first = hashes.data(), *last = first + hashes.size() - 1;
    const uint32_t* found = std::lower_bound(first, last, hash);
    return hash ? idf.data()[(*found == hash ? found : last) - first] : 0;
  }

  std::string group;
  Kind kind;
  Array<uint32_t> hashes;
  Array<float> idf;
};

// The arrays that describe some listings, from a mapping as `ranking.features.Profiles` documents.
struct Profiles {
  // Only the member that suits the attribute's kind is set.
  struct OfAttribute {
    Rows<uint16_t> tokens;
    Rows<uint32_t> label;
    Rows<float> numbers;
  };

  Profiles(py::handle source, const std::vector<Attribute>& described)
      : vectors(source["vectors"]), stats(source["stats"]), totals(source["totals"]) {
    require(stats.width() == STATS && totals.width() == Covisits::MEASURES, "A profile is cut.");
    for (const Attribute& attribute : described) {
      const py::object profile = source[py::str(attribute.group)];
      require(Index(py::len(profile)) == vectors.size(), "Each listing needs every profile.");
      OfAttribute& one = attributes.emplace_back();
      if (attribute.kind == Attribute::TOKENS)
        one.tokens = Rows<uint16_t>(profile);
      else if (attribute.kind == Attribute::LABEL)
        one.label = Rows<uint32_t>(profile);
      else
        one.numbers = Rows<float>(profile);
    }
  }

  // Starts loading all that describes a row, which lies in a dozen arrays.
  [[gnu::always_inline]] void prefetch(Row row) const {
    vectors.prefetch(row), stats.prefetch(row), totals.prefetch(row);
    for (const OfAttribute& one : attributes) {
      one.tokens.prefetch(row), one.label.prefetch(row), one.numbers.prefetch(row);
    }
  }

  Rows<float> vectors, stats, totals;
  std::vector<OfAttribute> attributes;
};

// A query listing and its candidates.
struct Pairs {
  const Profiles& queries;
  Row query;  // its row of `queries`
  const Profiles& listings;
  Row own_row;  // its row of `listings`, or NO_ROW if the version lacks it
  const Row* candidates;
};

inline void add_activity(const Profiles& listings, const Row* candidates, Features& out) {
  for (int stat = 0; stat < STATS; ++stat) {
    out.add("activity", STAT_NAMES[stat],
            [&](Index n) { return listings.stats[candidates[n]][stat]; });
  }
}

// These are the same for all candidates, and tell the network which other features to trust.
inline void add_query(const float* stats, Features& out) {
  for (const Stat stat : {POPULARITY, RETURNING, UNTRAINED}) {
    out.add("query", STAT_NAMES[stat], [&](Index) { return stats[stat]; });
  }
}

inline void add_cosine(std::string_view group, std::string_view name, const float* query,
                       const Rows<float>& vectors, const Row* candidates, Features& out) {
  out.add(group, name,
          [&](Index n) { return dot(query, vectors[candidates[n]], vectors.width()); });
}

inline void add_covisits(const Pairs& pairs, const Covisits& covisits, Features& out) {
  std::vector<std::array<float, Covisits::MEASURES>> roots(out.candidates());
  for (size_t n = 0; n < roots.size(); ++n) {
    covisits.between(pairs.own_row, pairs.candidates[n], roots[n].data());
  }
  const char* shares[Covisits::MEASURES] = {"share", "forward", "next", "previous", "recent"};
  for (int measure = 0; measure < Covisits::MEASURES; ++measure) {
    const float total = std::max(pairs.queries.totals[pairs.query][measure], 1.0f);
    out.add("covisits", shares[measure], [&](Index n) { return roots[n][measure] / total; });
  }
  out.add("covisits", "strength",
          [&](Index n) { return std::log(1 + roots[n][Covisits::WEIGHT]); });
  out.add("covisits", "next_strength",
          [&](Index n) { return std::log(1 + roots[n][Covisits::NEXT]); });
  out.add("covisits", "reverse", [&](Index n) {
    const float total = pairs.listings.totals[pairs.candidates[n]][Covisits::WEIGHT];
    return roots[n][Covisits::WEIGHT] / std::max(total, 1.0f);
  });
}

// A profile of tokens has their buckets, followed by their weights from 0 to 255.
inline void add_tokens(std::string_view group, const uint16_t* query, Index query_tokens,
                       const Rows<uint16_t>& profiles, const Row* candidates, Features& out) {
  static thread_local std::vector<uint8_t> all_buckets(TOKEN_BUCKETS);
  uint8_t* weights = all_buckets.data();
  for (Index n = 0; n < query_tokens; ++n)
    weights[query[n] % TOKEN_BUCKETS] = query[query_tokens + n];
  const Index cosine = out.add(group, "cosine", [&, tokens = profiles.width() / 2](Index n) {
    const uint16_t* other = profiles[candidates[n]];
    int shared = 0;
    for (Index t = 0; t < tokens; ++t)
      shared += weights[other[t] % TOKEN_BUCKETS] * other[tokens + t];
    return shared / (255.0f * 255.0f);
  });
  for (Index n = 0; n < query_tokens; ++n) weights[query[n] % TOKEN_BUCKETS] = 0;
  out.add(group, "root_cosine", [&](Index n) { return std::sqrt(out[cosine][n]); });
}

// An unknown number or place is NaN. This gives it the feature of a very distant one.
inline float or_zero(float value) { return value > 0 ? value : 0; }

// A place is a point on the unit sphere.
inline void add_place(std::string_view group, const float* query, const Rows<float>& places,
                      const Row* candidates, Features& out) {
  const auto km = [&](Index n) {
    const float* other = places[candidates[n]];
    const float x = other[0] - query[0], y = other[1] - query[1], z = other[2] - query[2];
    return EARTH_RADIUS_KM * std::sqrt(x * x + y * y + z * z);
  };
  const float farthest = std::log(1 + 2 * EARTH_RADIUS_KM);
  out.add(group, "nearness", [&](Index n) { return or_zero(1 - std::log(1 + km(n)) / farthest); });
  out.add(group, "walkable", [&](Index n) { return or_zero(1 / (1 + km(n))); });
}

inline void add_attribute(const Pairs& pairs, const Attribute& attribute, Index index,
                          Features& out) {
  const Profiles::OfAttribute &query = pairs.queries.attributes[index],
                              &others = pairs.listings.attributes[index];
  const std::string& group = attribute.group;
  const Row* candidates = pairs.candidates;
  switch (attribute.kind) {
    case Attribute::TOKENS:
      return add_tokens(group, query.tokens[pairs.query], query.tokens.width() / 2, others.tokens,
                        candidates, out);
    case Attribute::PLACE:
      return add_place(group, query.numbers[pairs.query], others.numbers, candidates, out);
    case Attribute::VECTOR:
      return add_cosine(group, "cosine", query.numbers[pairs.query], others.numbers, candidates,
                        out);
    case Attribute::LABEL: {  // Sharing a rare label says more than sharing a common one.
      const uint32_t label = *query.label[pairs.query];
      const float weight = std::sqrt(attribute.rarity(label));
      out.add(group, "same",
              [&](Index n) { return (*others.label[candidates[n]] == label) * weight; });
      return;
    }
    case Attribute::NUMBER: {  // Its profile is its rank in the catalogue, from 0 to 1.
      const float rank = *query.numbers[pairs.query];
      const auto gap = [&](Index n) { return *others.numbers[candidates[n]] - rank; };
      out.add(group, "closeness",
              [&](Index n) { return or_zero(1 - std::sqrt(std::abs(gap(n)))); });
      out.add(group, "higher", [&](Index n) { return or_zero(gap(n)); });
    }
  }
}

// Computes the features of `similar`.
inline void pair_features(const Pairs& pairs, Index count, const Covisits& covisits,
                          const std::vector<Attribute>& attributes, Features& out) {
  const Profiles& listings = pairs.listings;
  out.reset(count);
  for (Index n = 0; n < count; ++n) listings.prefetch(pairs.candidates[n]);
  add_activity(listings, pairs.candidates, out);
  add_cosine("vectors", "cosine", pairs.queries.vectors[pairs.query], listings.vectors,
             pairs.candidates, out);
  add_covisits(pairs, covisits, out);
  for (size_t n = 0; n < attributes.size(); ++n) add_attribute(pairs, attributes[n], n, out);
  add_query(pairs.queries.stats[pairs.query], out);
}

// Computes the features of `recommend`. Co-visits and attributes reach them through the
// probabilities of the network for single listings, whose group has the stored name "chances".
inline void history_features(const HistoryCandidates& history, const Profiles& listings,
                             const int32_t* markets, Features& out) {
  // Added before a logarithm, to stand for a listing that a click's candidates lack.
  constexpr float LEAST_PROBABILITY = 1e-4f;
  // A measure of a click and a candidate is summed over the clicks in these four ways.
  enum View { WEIGHTED, MEAN, LAST, BEFORE_LAST, VIEWS };
  const char* view_names[VIEWS] = {"weighted", "mean", "last", "before_last"};

  const std::vector<Row>& clicks = history.clicks;
  const Row* candidates = history.rows.data();
  const Index length = clicks.size(), size = listings.vectors.width();
  const Index count = history.rows.size();
  out.reset(count);
  for (Index n = 0; n < count; ++n) listings.stats.prefetch(candidates[n]);
  for (Index n = 0; n < count; ++n) listings.vectors.prefetch(candidates[n]);

  float views[VIEWS][HISTORY_CLICKS] = {};
  std::copy_n(history.weights.begin(), length, views[WEIGHTED]);
  std::fill_n(views[MEAN], length, 1.0f / length);
  views[LAST][0] = views[BEFORE_LAST][1] = 1;
  // Returns, for each candidate `n`, the sum of `measure(age, n)` over the clicks in a view.
  std::vector<float> sums(count);
  const auto summed = [&](int view, auto measure) {
    std::fill(sums.begin(), sums.end(), 0.0f);
    for (Index age = 0; age < length; ++age) {
      const float weight = views[view][age];
      for (Index n = 0; weight > 0 && n < count; ++n) sums[n] += weight * measure(age, n);
    }
    return sums.data();
  };
  std::vector<float> centres(VIEWS * size);
  const auto centre = [&](int view) { return centres.data() + view * size; };
  for (int view = 0; view < VIEWS; ++view) {
    for (Index age = 0; age < length; ++age) {
      add_scaled(centre(view), listings.vectors[clicks[age]], views[view][age], size);
    }
  }

  add_activity(listings, candidates, out);
  for (int view = 0; view < VIEWS; ++view) {
    const float* sum =
        summed(view, [&](Index age, Index n) { return history.probabilities(age)[n]; });
    out.add("chances", view_names[view],
            [&](Index n) { return std::log(sum[n] + LEAST_PROBABILITY); });
  }
  for (int view = 0; view < VIEWS; ++view) {
    add_cosine("vectors", view_names[view], centre(view), listings.vectors, candidates, out);
  }
  Index revisits[VIEWS];
  for (int view = 0; view < VIEWS; ++view) {
    const float* sum =
        summed(view, [&](Index age, Index n) { return float(clicks[age] == candidates[n]); });
    revisits[view] =
        out.add("revisits", view_names[view], [&](Index n) { return std::sqrt(sum[n]); });
  }
  const float* roots = summed(
      WEIGHTED, [&](Index age, Index n) { return std::sqrt(history.probabilities(age)[n]); });
  out.add("chances", "agreement", [&](Index n) { return roots[n]; });
  out.add("revisits", "seen", [&](Index n) { return out[revisits[MEAN]][n] > 0; });
  for (const View view : {WEIGHTED, LAST}) {
    const float* sum = summed(view, [&](Index age, Index n) {
      return float(markets[clicks[age]] == markets[candidates[n]]);
    });
    out.add("market", view_names[view], [&](Index n) { return sum[n]; });
  }
  const auto add_constant = [&](const char* name, float value) {
    out.add("query", name, [&](Index) { return value; });
  };
  add_constant("length", std::log(float(length)));
  add_constant("focus", dot(centre(MEAN), centre(MEAN), size));
  add_constant("last_step", dot(centre(LAST), centre(BEFORE_LAST), size));
  add_constant("variety", float(history.distinct_clicks()) / length);
  add_query(listings.stats[clicks[0]], out);
}
