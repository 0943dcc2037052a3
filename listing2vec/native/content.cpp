// The arithmetic that describes listings by their attributes, for a whole catalogue and for one new
// listing alike. `content.pyi` documents what Python sees.
#include <array>
#include <numeric>
#include <tuple>

#include "profiles.hpp"

namespace {

using Hash = uint32_t;
using Column = int64_t;
using Point = std::array<double, 3>;

// Scales a vector to length one. A zero vector stays zero.
void normalise(float* values, Index size) {
  const float length = std::sqrt(std::inner_product(values, values + size, values, 0.0f));
  for (Index n = 0; n < size; ++n) values[n] /= std::max(length, 1e-30f);
}

// Sparse features: a line of columns and a line of values for each listing, padded with zeros.
struct SparseFeatures {
  SparseFeatures(Index count, Index width) : columns({count, width}), values({count, width}) {
    std::fill_n(columns.mutable_data(), columns.size(), 0);
    std::fill_n(values.mutable_data(), values.size(), 0.0f);
  }

  Column* columns_of(Index line) { return columns.mutable_data() + line * columns.shape(1); }
  float* values_of(Index line) { return values.mutable_data() + line * values.shape(1); }

  Array<Column> columns;
  Array<float> values;
};

void check_features(const Array<Column>& columns, const Array<float>& values) {
  require(columns.ndim() == 2 && values.ndim() == 2 && columns.shape(0) == values.shape(0) &&
              columns.shape(1) == values.shape(1),
          "Each feature needs a column and a value.");
}

// Finds the keys' positions in a sorted vocabulary, whose last entry stands for all that it lacks.
// The binary searches take each step together and have no branches, so none waits for another.
template <class Key>
void find_positions(const Array<Key>& vocabulary, const Key* keys, Index count, Column* positions) {
  require(vocabulary.size() > 0, "A vocabulary needs an entry for unknown keys.");
  const Key* known = vocabulary.data();
  const Index unknown = vocabulary.size() - 1;
  std::fill_n(positions, count, 0);
  for (Index left = unknown; left > 1; left -= left / 2) {
    for (Index n = 0, half = left / 2; n < count; ++n) {
      positions[n] += half & -Index(known[positions[n] + half] <= keys[n]);
    }
  }
  for (Index n = 0; n < count; ++n) {
    positions[n] = known[positions[n]] == keys[n] ? positions[n] : unknown;
  }
}

py::tuple encode_labels(const std::vector<Hash>& hashes, const Array<Hash>& vocabulary) {
  SparseFeatures features(hashes.size(), 1);
  find_positions(vocabulary, hashes.data(), hashes.size(), features.columns_of(0));
  for (size_t line = 0; line < hashes.size(); ++line) *features.values_of(line) = hashes[line] != 0;
  return py::make_tuple(features.columns, features.values, array_of(hashes));
}

py::tuple encode_tokens(const std::vector<std::vector<Hash>>& hashes, const Array<Hash>& vocabulary,
                        const Array<float>& idf, Index longest) {
  require(idf.size() == vocabulary.size(), "Each token needs a weight.");
  const Index count = hashes.size();
  SparseFeatures features(count, longest);
  Array<uint16_t> profiles({count, Index(2), longest});
  std::fill_n(profiles.mutable_data(), profiles.size(), 0);
  const float* weights = idf.data();
  std::vector<std::pair<Hash, Column>> tokens;
  std::vector<Column> columns;
  for (Index line = 0; line < count; ++line) {
    const std::vector<Hash>& own = hashes[line];
    columns.resize(own.size());
    find_positions(vocabulary, own.data(), own.size(), columns.data());
    tokens.clear();
    for (size_t n = 0; n < own.size(); ++n) tokens.emplace_back(own[n], columns[n]);
    if (Index(tokens.size()) > longest) {
      std::stable_sort(tokens.begin(), tokens.end(),
                       [&](auto a, auto b) { return weights[a.second] > weights[b.second]; });
      tokens.resize(longest);
    }
    float* values = features.values_of(line);
    for (size_t n = 0; n < tokens.size(); ++n) values[n] = weights[tokens[n].second];
    normalise(values, longest);
    uint16_t* profile = profiles.mutable_data() + line * 2 * longest;
    for (size_t n = 0; n < tokens.size(); ++n) {
      features.columns_of(line)[n] = tokens[n].second;
      profile[n] = tokens[n].first % TOKEN_BUCKETS;
      profile[longest + n] = std::rint(values[n] * 255);
    }
  }
  return py::make_tuple(features.columns, features.values, profiles);
}

// Interpolates linearly between the ranks of the knots, and is constant beyond them.
double rank_of(double number, const Array<double>& knots, const Array<double>& ranks) {
  const double *at = knots.data(), *rank = ranks.data();
  const Index above = std::upper_bound(at, at + knots.size(), number) - at, below = above - 1;
  if (above == 0 || above == knots.size()) return rank[std::max<Index>(below, 0)];
  const double slope = (rank[above] - rank[below]) / (at[above] - at[below]);
  return rank[below] + slope * (number - at[below]);
}

py::tuple encode_numbers(const std::vector<std::optional<double>>& numbers,
                         const Array<double>& knots, const Array<double>& ranks, Index bins) {
  require(knots.size() > 0 && ranks.size() == knots.size(), "Each knot needs a rank.");
  SparseFeatures features(numbers.size(), bins);
  Array<float> profiles(numbers.size());
  for (size_t line = 0; line < numbers.size(); ++line) {
    const double number = numbers[line].value_or(NAN);
    const float rank = std::isnan(number) ? NAN : rank_of(number, knots, ranks);
    float* shares = features.values_of(line);
    for (Index bin = 0; bin < bins; ++bin) {
      const float centre = double(bin) / (bins - 1);
      shares[bin] = std::fmax(1 - std::abs(rank - centre) * (bins - 1), 0.0f);
    }
    normalise(shares, bins);
    std::iota(features.columns_of(line), features.columns_of(line) + bins, 0);
    profiles.mutable_data()[line] = rank;
  }
  return py::make_tuple(features.columns, features.values, profiles);
}

py::tuple side_by_side(
    const std::vector<std::tuple<Array<Column>, Array<float>, py::object>>& parts,
    const std::vector<Column>& widths) {
  require(!parts.empty() && parts.size() == widths.size(), "Each part needs a width.");
  Index total = 0;
  const Index count = std::get<0>(parts[0]).shape(0);
  for (const auto& [columns, values, _] : parts) {
    check_features(columns, values);
    require(columns.shape(0) == count, "Each part needs a line for each listing.");
    total += columns.shape(1);
  }
  SparseFeatures joined(count, total);
  Index start = 0;
  Column offset = 0;
  for (size_t part = 0; part < parts.size(); ++part) {
    const auto& [columns, values, _] = parts[part];
    const Index size = columns.shape(1);
    for (Index line = 0; line < count; ++line) {
      std::copy_n(values.data() + line * size, size, joined.values_of(line) + start);
      std::transform(columns.data() + line * size, columns.data() + (line + 1) * size,
                     joined.columns_of(line) + start, [&](Column own) { return own + offset; });
    }
    start += size, offset += widths[part];
  }
  return py::make_tuple(joined.columns, joined.values);
}

py::tuple strongest_pairs(const Array<Column>& columns, const Array<float>& values, Index most,
                          const std::optional<Array<Column>>& vocabulary) {
  check_features(columns, values);
  const Index count = columns.shape(0), size = columns.shape(1), paired = std::min(most, size);
  SparseFeatures pairs(count, paired * (paired - 1) / 2);
  {
    ReleaseGil released(count > 1);
    std::vector<Index> order(paired + 1);
    std::vector<Column> keys(pairs.columns.shape(1));
    for (Index line = 0; line < count; ++line) {
      const Column* column = columns.data() + line * size;
      const float* value = values.data() + line * size;
      // An insertion sort that keeps only the strongest. Of equal values, the first wins.
      for (Index n = 0; n < size; ++n) {
        Index place = std::min(n, paired);
        for (; place > 0 && value[order[place - 1]] < value[n]; --place) {
          order[place] = order[place - 1];
        }
        order[place] = n;
      }
      Column* found = pairs.columns_of(line);
      float* products = pairs.values_of(line);
      Index made = 0;
      for (Index first = 0; first < paired; ++first) {
        for (Index second = first + 1; second < paired; ++second, ++made) {
          const Column one = column[order[first]], other = column[order[second]];
          keys[made] = std::min(one, other) << 32 | std::max(one, other);
          products[made] = value[order[first]] * value[order[second]];
        }
      }
      normalise(products, made);
      if (!vocabulary) {
        std::copy_n(keys.begin(), made, found);
        continue;
      }
      find_positions(*vocabulary, keys.data(), made, found);
      for (Index n = 0, unknown = vocabulary->size() - 1; n < made; ++n) {
        products[n] = found[n] == unknown ? 0 : products[n];
      }
    }
  }
  return py::make_tuple(pairs.columns, pairs.values);
}

VECTORISED void add_rows(const float* weights, Index targets, const Column* columns,
                         const float* values, Index size, float* __restrict sums) {
  for (Index n = 0; n < size; ++n) {
    if (values[n] == 0) continue;
    const float* row = weights + columns[n] * targets;
    for (Index target = 0; target < targets; ++target) sums[target] += values[n] * row[target];
  }
}

Array<float> linear(const Array<float>& weights, const Array<Column>& columns,
                    const Array<float>& values, bool with_intercept) {
  check_features(columns, values);
  require(weights.ndim() == 2 && weights.shape(0) > 0, "The weights are a matrix.");
  const Index count = columns.shape(0), size = columns.shape(1), targets = weights.shape(1);
  require(std::all_of(columns.data(), columns.data() + columns.size(),
                      [&](Column column) { return column >= 0 && column < weights.shape(0); }),
          "A feature has no weights.");
  Array<float> sums({count, targets});
  const float* intercept = weights.data() + weights.size() - targets;
  {
    ReleaseGil released(count > 1);
    for (Index line = 0; line < count; ++line) {
      float* own = sums.mutable_data() + line * targets;
      for (Index n = 0; n < targets; ++n) own[n] = with_intercept ? intercept[n] : 0;
      add_rows(weights.data(), targets, columns.data() + line * size, values.data() + line * size,
               size, own);
    }
  }
  return sums;
}

// A latitude and a longitude in degrees, or nothing where they are unknown.
using Place = std::optional<std::array<double, 2>>;

bool is_known(const Place& place) { return place && std::isfinite((*place)[0] + (*place)[1]); }

Point point_of(const Place& place) {
  if (!is_known(place)) return {NAN, NAN, NAN};
  const double latitude = (*place)[0] * (M_PI / 180), longitude = (*place)[1] * (M_PI / 180);
  const double ring = std::cos(latitude);
  return {ring * std::cos(longitude), ring * std::sin(longitude), std::sin(latitude)};
}

Array<float> on_globe(const std::vector<Place>& places) {
  Array<float> points({Index(places.size()), Index(3)});
  for (size_t n = 0; n < places.size(); ++n) {
    std::copy_n(point_of(places[n]).begin(), 3, points.mutable_data() + 3 * n);
  }
  return points;
}

std::vector<std::vector<Hash>> cell_hashes(const std::vector<Place>& places) {
  // The side of a cell on each of the map's grids, from about 1 km to about 70 km.
  constexpr std::array<double, 4> CELL_DEGREES = {0.01, 0.04, 0.16, 0.64};
  // This is more cells than the finest grid has around the globe.
  constexpr uint64_t CELLS_A_ROW = 1 << 16;
  // The multiplier of Fibonacci hashing, which spreads consecutive numbers evenly.
  constexpr uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15;
  std::vector<std::vector<Hash>> hashes(places.size());
  for (size_t n = 0; n < places.size(); ++n) {
    hashes[n].reserve(CELL_DEGREES.size());
    for (size_t grid = 0; is_known(places[n]) && grid < CELL_DEGREES.size(); ++grid) {
      const auto cell = [&](int axis) {
        return uint64_t(std::llrint(std::floor((*places[n])[axis] / CELL_DEGREES[grid])));
      };
      const uint64_t number = (cell(0) * CELLS_A_ROW + cell(1)) * CELL_DEGREES.size() + grid;
      hashes[n].push_back(std::max<Hash>(number * GOLDEN_RATIO >> 32, 1));
    }
  }
  return hashes;
}

py::tuple encode_places(const std::vector<Place>& places, const Array<Hash>& vocabulary,
                        const Array<float>& idf, Index longest) {
  const py::tuple cells = encode_tokens(cell_hashes(places), vocabulary, idf, longest);
  return py::make_tuple(cells[0], cells[1], on_globe(places));
}

class ListingMap {
 public:
  ListingMap(py::handle vectors, const Array<Row>& rows, const Array<double>& latitudes,
             const Array<double>& longitudes, Index count)
      : vectors_(vectors), count_(count) {
    require(
        count > 0 && latitudes.size() == vectors_.size() && longitudes.size() == vectors_.size(),
        "Each listing needs coordinates.");
    check_rows(rows, vectors_.size());
    std::vector<Entry> all;
    for (Index n = 0; n < rows.size(); ++n) {
      const Row row = rows.data()[n];
      const Place place = std::array{latitudes.data()[row], longitudes.data()[row]};
      if (is_known(place)) all.push_back({point_of(place), row});
    }
    std::sort(all.begin(), all.end(), [](const Entry& a, const Entry& b) {
      return std::tie(a.point[2], a.point, a.row) < std::tie(b.point[2], b.point, b.row);
    });
    // Of many listings at one point, only the first `count` can ever be among the nearest.
    for (Index n = 0; n < Index(all.size()); ++n) {
      if (n < count || all[n].point != all[n - count].point) entries_.push_back(all[n]);
    }
  }

  py::tuple mean_of_nearest(const std::vector<Place>& places, double km) const {
    const Index dim = vectors_.width();
    const double chord = km < M_PI * EARTH_RADIUS_KM ? 2 * std::sin(km / EARTH_RADIUS_KM / 2) : 3;
    Array<float> means({Index(places.size()), dim});
    std::fill_n(means.mutable_data(), means.size(), 0.0f);
    std::vector<bool> served(places.size());
    for (size_t n = 0; n < places.size(); ++n) {
      if (!is_known(places[n])) continue;
      float* mean = means.mutable_data() + n * dim;
      for (const auto& [_, row] : nearest(point_of(places[n]), chord * chord)) {
        std::transform(mean, mean + dim, vectors_[row], mean, std::plus());
        served[n] = true;
      }
      normalise(mean, dim);
    }
    return py::make_tuple(means, served);
  }

 private:
  struct Entry {
    Point point;
    Row row;
  };
  using Found = std::vector<std::pair<double, Row>>;

  // Returns the nearest rows with their squared distances, which are at most `limit`. It walks
  // north and then south from the point's latitude, until the latitude alone puts a listing too far
  // away.
  Found nearest(const Point& point, double limit) const {
    Found found;
    const auto offer = [&](const Entry& entry) {
      const double x = entry.point[0] - point[0], y = entry.point[1] - point[1];
      const double z = entry.point[2] - point[2], distance = x * x + y * y + z * z;
      if (distance <= limit) {
        const std::pair offered(distance, entry.row);
        found.insert(std::upper_bound(found.begin(), found.end(), offered), offered);
        if (Index(found.size()) >= count_) found.resize(count_), limit = found.back().first;
      }
      return z * z <= limit;
    };
    const auto start =
        std::partition_point(entries_.begin(), entries_.end(),
                             [&](const Entry& one) { return one.point[2] < point[2]; });
    for (auto north = start; north != entries_.end() && offer(*north);) ++north;
    for (auto south = start; south != entries_.begin() && offer(south[-1]);) --south;
    return found;
  }

  Rows<float> vectors_;
  Index count_;
  std::vector<Entry> entries_;  // from south to north
};

}  // namespace

PYBIND11_MODULE(content, module) {
  module.attr("EARTH_RADIUS_KM") = EARTH_RADIUS_KM;
  module.def("encode_labels", encode_labels);
  module.def("encode_tokens", encode_tokens);
  module.def("encode_numbers", encode_numbers);
  module.def("encode_places", encode_places);
  module.def("side_by_side", side_by_side);
  module.def("strongest_pairs", strongest_pairs);
  module.def("linear", linear);
  module.def("on_globe", on_globe);
  module.def("cell_hashes", cell_hashes);
  py::class_<ListingMap>(module, "ListingMap")
      .def(py::init<py::handle, const Array<Row>&, const Array<double>&, const Array<double>&,
                    Index>())
      .def("mean_of_nearest", &ListingMap::mean_of_nearest);
}
