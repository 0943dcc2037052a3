// Summing what the clicks on some listings say of them. `counting.pyi` documents what Python sees.
#include <array>
#include <numeric>

#include "arrays.hpp"

namespace {

// The columns of the co-visits' measures, which `retrieval/covisits.py` describes.
enum Measure { WEIGHT, FORWARD, NEXT, PREVIOUS, RECENT, MEASURES };
// The columns of the activity. The first three are clicks that fade, each by its own half-life.
enum Activity { SPIKE, TREND, SEASON, ENDING, RETURNING, ACTIVITIES };

using Measures = std::array<float, MEASURES>;
using HalfLives = std::array<double, SEASON + 1>;

// Returns the bits of the float16 that is nearest to a value of at least zero.
uint16_t to_half(float value) {
  value = std::min(value, 65504.0f) * 0x1p-112f;
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return (bits + 0xFFF + (bits >> 13 & 1)) >> 13;
}

struct Click {
  int64_t place : 48;
  // How many clicks of its session are within reach on each side.
  uint64_t before : 8, after : 8;
  uint32_t session;
  float age;
};

struct Log {
  const Ragged& sessions;
  const float* ages;
  const Row* rows;
  Index reach;

  // Returns the clicks on the rows from `first`, sorted by row and then by their place in the log.
  // Row `first + n` has those from `starts[n]` to `starts[n + 1]`.
  std::vector<Click> clicks_by_row(Row first, const std::vector<int64_t>& starts) const {
    std::vector<int64_t> cursors(starts.begin(), starts.end() - 1);
    std::vector<Click> clicks(starts.back());
    const Row* values = sessions.values();
    for (Index session = 0; session < sessions.size(); ++session) {
      const Index start = sessions.start(session), stop = sessions.stop(session);
      for (Index place = start; place < stop; ++place) {
        const size_t own = Index(rows[values[place]]) - first;
        if (own >= cursors.size()) continue;
        require(cursors[own] < starts[own + 1], "A row has more clicks than its count.");
        clicks[cursors[own]++] = {place, uint8_t(std::min(reach, place - start)),
                                  uint8_t(std::min(reach, stop - 1 - place)), uint32_t(session),
                                  ages[session]};
      }
    }
    require(std::equal(cursors.begin(), cursors.end(), starts.begin() + 1),
            "A row has fewer clicks than its count.");
    return clicks;
  }

  // Clicks are scattered over the log, so their neighbours are loaded ahead, in two steps.
  [[gnu::always_inline]] void prefetch(const std::vector<Click>& clicks, size_t n) const {
    if (n + 16 >= clicks.size()) return;
    const Click &far = clicks[n + 16], &near = clicks[n + 8];
    __builtin_prefetch(sessions.values() + far.place - far.before);
    __builtin_prefetch(sessions.values() + far.place + far.after);
    for (Index step = -Index(near.before); step <= Index(near.after); ++step) {
      __builtin_prefetch(rows + sessions.values()[near.place + step]);
    }
  }
};

// The co-visits of one row at a time, and the strongest of those that are finished.
class CovisitSums {
 public:
  CovisitSums(Index size, Index most) : slots_(size, -1), most_(most) {}

  Measures& with(Row other) {
    if (slots_[other] < 0) {
      slots_[other] = met_.size();
      met_.push_back(other);
      sums_.push_back({});
    }
    return sums_[slots_[other]];
  }

  // Keeps the row's strongest co-visits and returns their number.
  Index finish_row(float* totals) {
    Measures all = {};
    for (const Measures& one : sums_) {
      for (int measure = 0; measure < MEASURES; ++measure) all[measure] += one[measure];
    }
    std::copy(all.begin(), all.end(), totals);
    const Index kept = std::min<Index>(most_, met_.size());
    if (kept < Index(met_.size())) move_strongest_first();
    std::sort(met_.begin(), met_.begin() + kept);
    for (Index n = 0; n < kept; ++n) {
      others.push_back(met_[n]);
      for (const float sum : sums_[slots_[met_[n]]]) roots.push_back(to_half(std::sqrt(sum)));
    }
    for (const Row other : met_) slots_[other] = -1;
    met_.clear(), sums_.clear();
    return kept;
  }

  std::vector<Row> others;
  std::vector<uint16_t> roots;

 private:
  // Of equal weights, the one that was first met later comes first, as it is the fresher.
  void move_strongest_first() {
    keys_.resize(met_.size());
    for (size_t n = 0; n < met_.size(); ++n) {
      uint32_t bits;  // The bits of positive floats sort as the floats do.
      std::memcpy(&bits, &sums_[n][WEIGHT], sizeof bits);
      keys_[n] = uint64_t(~bits) << 32 | ~uint32_t(n);
    }
    std::nth_element(keys_.begin(), keys_.begin() + most_, keys_.end());
    for (uint64_t& key : keys_) key = met_[~uint32_t(key)];
    std::copy(keys_.begin(), keys_.end(), met_.begin());
  }

  std::vector<int32_t> slots_;  // each row's position in `sums_`, or -1
  std::vector<Row> met_;
  std::vector<Measures> sums_;
  std::vector<uint64_t> keys_;
  Index most_;
};

py::tuple sum_rows(py::handle clicked, const Array<float>& ages, const Array<Row>& rows, Index size,
                   Row first, const Array<int64_t>& counts, HalfLives half_lives, Index reach,
                   Index most) {
  const Ragged sessions(clicked);
  const Index count = counts.size();
  require(ages.size() == sessions.size(), "Each session needs an age.");
  require(first >= 0 && reach > 0 && reach < 256 && most > 0, "A limit is out of range.");
  check_rows(rows, size, NO_ROW);
  const Log log{sessions, ages.data(), rows.data(), reach};
  Array<double> activity({count, Index(ACTIVITIES)});
  Array<float> totals({count, Index(MEASURES)});
  Array<int64_t> lengths(count);
  CovisitSums covisits(size, most);
  {
    ReleaseGil released(true);
    for (Index n = 0; n < sessions.size(); ++n) sessions.check(n, rows.size());
    std::vector<int64_t> starts(count + 1);
    std::partial_sum(counts.data(), counts.data() + count, starts.begin() + 1);
    const std::vector<Click> clicks = log.clicks_by_row(first, starts);
    std::vector<float> weights(reach + 1);
    for (Index step = 1; step <= reach; ++step) weights[step] = 1 / std::sqrt(step);

    for (Index own = 0; own < count; ++own) {
      double* sums = activity.mutable_data() + own * ACTIVITIES;
      std::fill_n(sums, ACTIVITIES, 0.0);
      for (Index n = starts[own]; n < starts[own + 1]; ++n) {
        log.prefetch(clicks, n);
        const Click& click = clicks[n];
        HalfLives faded;
        for (int kind = 0; kind <= SEASON; ++kind) {
          sums[kind] += faded[kind] = std::exp2(-click.age / half_lives[kind]);
        }
        sums[ENDING] += click.after == 0;
        sums[RETURNING] += n > starts[own] && clicks[n - 1].session == click.session;
        for (Index step = -Index(click.before); step <= Index(click.after); ++step) {
          const Row other = log.rows[sessions.values()[click.place + step]];
          if (other == NO_ROW || other == first + own) continue;
          Measures& pair = covisits.with(other);
          const float weight = weights[std::abs(step)];
          pair[WEIGHT] += weight;
          pair[FORWARD] += weight * (step > 0);
          pair[NEXT] += step == 1;
          pair[PREVIOUS] += step == -1;
          pair[RECENT] += weight * float(faded[SEASON]);
        }
      }
      lengths.mutable_data()[own] = covisits.finish_row(totals.mutable_data() + own * MEASURES);
    }
  }
  py::array roots = array_of(covisits.roots).reshape({Index(-1), Index(MEASURES)});
  return py::make_tuple(activity, lengths, array_of(covisits.others), roots.view("float16"),
                        totals);
}

}  // namespace

PYBIND11_MODULE(counting, module) { module.def("sum_rows", &sum_rows); }
