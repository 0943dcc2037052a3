// What a guest's events say of them at a moment, and candidates' cosines to those listings.
// The feature export and online calls both use it. `histories.pyi` documents what Python sees.
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "arrays.hpp"

namespace {

using Int = int64_t;
using Ints = std::vector<Int>;

// Times are microseconds since 1970.
constexpr Int SECOND = 1'000'000, DAY = 86'400 * SECOND;
constexpr Int HISTORY = 14 * DAY, OUTCOME_WINDOW = 7 * DAY, LONGEST_SCROLL_PAUSE = 1800 * SECOND;
constexpr double LONG_CLICK_SECONDS = 60;
// Without a limit, many clicks at the foot of an endless page would exhaust the memory.
constexpr Int MAX_SKIPS_A_CLICK = 200;
// Vectors are summed as integers. Such a sum is exact, so it does not depend on what joined and
// left before, and the export and an online call agree to the last bit.
constexpr float FIXED_POINT = 1 << 30;
// A type's key has its own bucket in this many low bits, and its parent's number above them.
constexpr int BUCKET_BITS = 32;

// These follow `core.columns.EVENT_TYPES` and `features.definition.Cause`.
enum Kind { CLICK, BOOK, IMPRESSION, WISHLIST, INQUIRY };
enum Cause : uint8_t { NONE = 0, EMPTY_HISTORY = 3, ONLY_UNKNOWN_LISTINGS_IN_HISTORY = 4 };

// Some guests' events, in order of guest and time. Ids are numbers, and -1 stands for none.
struct Events {
  Ints guests, times, kinds, listings, searches, sessions;
  // An unknown position or dwell is NaN.
  std::vector<double> positions, dwell_seconds;
  // The `impressions` of event `n` are `listed[offsets[n] : offsets[n + 1]]`.
  Ints offsets, listed;

  Int size() const { return times.size(); }
};

// A listing on a page of results. A page is one `impressions` list, or the `impression` rows of one
// search, and is known by its first event.
struct Showing {
  Int event, page, listing, position;
};

// Something that a guest did to a listing. It counts at the times with `known < time <= last`.
struct Fact {
  Int guest, listing, known, last;
};

// Returns all showings, in order of page and position.
std::vector<Showing> showings_of(const Events& events) {
  struct Page {
    Int first = -1, latest = -1, rows = 0;
  };
  std::vector<Showing> showings;
  std::map<std::tuple<Int, Int, Int>, Page> pages;
  for (Int n = 0; n < events.size(); ++n) {
    if (n && events.guests[n] != events.guests[n - 1]) pages.clear();
    const Int start = events.offsets[n], length = events.offsets[n + 1] - start;
    for (Int item = 0; item < length; ++item)
      showings.push_back({n, n, events.listed[start + item], item + 1});
    if (length || events.kinds[n] != IMPRESSION) continue;
    // Rows of one `search_id` are a page, and without one so are rows of one time.
    const Int search = events.searches[n];
    Page& page = pages[{events.sessions[n], search, search < 0 ? events.times[n] : 0}];
    if (page.first < 0 || events.times[n] - events.times[page.latest] > LONGEST_SCROLL_PAUSE)
      page = {n, n, 0};
    page.latest = n;
    ++page.rows;
    const double given = events.positions[n];
    const Int position = std::isnan(given) ? page.rows : Int(given);
    showings.push_back({n, page.first, events.listings[n], position});
  }
  auto before = [](const Showing& a, const Showing& b) {
    return std::tie(a.page, a.position) < std::tie(b.page, b.position);
  };
  if (!std::is_sorted(showings.begin(), showings.end(), before))
    std::stable_sort(showings.begin(), showings.end(), before);
  return showings;
}

// Returns, for each event, its guest's latest showing of its listing within 7 days, or -1.
//
// An event that quotes a `search_id` answers that search, or failing that one without an id, and
// never another. A row's own `impressions` come before its event.
Ints answered_showings(const Events& events, const std::vector<Showing>& showings) {
  Ints by_event(showings.size()), answered(events.size(), -1);
  std::iota(by_event.begin(), by_event.end(), 0);
  // Where one event shows a listing twice, its first showing comes last here, and so it counts.
  std::sort(by_event.begin(), by_event.end(), [&](Int a, Int b) {
    return std::tie(showings[a].event, b) < std::tie(showings[b].event, a);
  });
  constexpr Int ANY_SEARCH = -2, NO_SEARCH = -1;
  auto key = [](Int search, Int listing) { return search * (Int(1) << 32) + listing; };
  std::unordered_map<Int, Int> latest;
  auto next = by_event.begin();
  for (Int n = 0; n < events.size(); ++n) {
    if (n && events.guests[n] != events.guests[n - 1] && !latest.empty())
      latest = decltype(latest)();
    for (; next != by_event.end() && showings[*next].event == n; ++next)
      for (Int search : {ANY_SEARCH, events.searches[n]})
        latest[key(search, showings[*next].listing)] = *next;
    auto showing_in = [&](Int search) -> Int {
      const auto found = latest.find(key(search, events.listings[n]));
      if (found == latest.end()) return -1;
      const Int age = events.times[n] - events.times[showings[found->second].event];
      return age <= OUTCOME_WINDOW ? found->second : -1;
    };
    if (events.listings[n] < 0) continue;
    const bool quotes = events.searches[n] >= 0;
    answered[n] = showing_in(quotes ? events.searches[n] : ANY_SEARCH);
    if (quotes && answered[n] < 0) answered[n] = showing_in(NO_SEARCH);
  }
  return answered;
}

// A listing is in a history at the moments from `start` up to `stop`.
struct Stay {
  Int row, start, stop;
};
using Stays = std::vector<Stay>;

// Returns stays that leave only the last one at each moment. They must be in order of `stop`.
Stays latest_only(const Stays& stays) {
  Ints order(stays.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Int a, Int b) { return stays[a].start < stays[b].start; });
  Stays latest;
  Int newest = -1;
  for (Int n : order) {
    if (n < newest) continue;
    newest = n;
    if (!latest.empty()) latest.back().stop = std::min(latest.back().stop, stays[n].start);
    latest.push_back(stays[n]);
  }
  return latest;
}

// The mean vector of each market's listings in a history, which listings join and leave. The work
// grows with a guest's events, where summing each moment's history anew would grow with its square.
class Centroids {
 public:
  Centroids(const Rows<float>& vectors, const Row* markets, Int& vectors_summed)
      : vectors_(vectors), markets_(markets), vectors_summed_(vectors_summed) {}

  // Adds a listing if `sign` is 1, and removes it if that is -1.
  void change(Int row, Int sign) {
    if (row >= vectors_.size()) {
      unknown_ += sign;
      return;
    }
    ++vectors_summed_;
    Market& market = by_market_[markets_[row]];
    market.sum.resize(vectors_.width());
    for (Index d = 0; d < vectors_.width(); ++d)
      market.sum[d] += sign * Int(vectors_[row][d] * FIXED_POINT);
    market.centroid.clear();
    if ((market.listings += sign) == 0) by_market_.erase(markets_[row]);
  }

  Cause cause() const {
    return !by_market_.empty() ? NONE : unknown_ ? ONLY_UNKNOWN_LISTINGS_IN_HISTORY : EMPTY_HISTORY;
  }

  // Returns a listing's largest cosine to one of the centroids, or NaN if there are none.
  float nearest(Row row) {
    float best = NAN;
    for (auto& [code, market] : by_market_) {
      auto& centroid = market.centroid;
      if (centroid.empty()) {
        centroid.assign(market.sum.begin(), market.sum.end());
        const float length = std::sqrt(dot(centroid.data(), centroid.data(), centroid.size()));
        for (float& value : centroid) value /= std::max(length, 1e-30f);
      }
      const float cosine = dot(centroid.data(), vectors_[row], centroid.size());
      best = std::fmax(best, std::clamp(cosine, -1.0f, 1.0f));
    }
    return best;
  }

 private:
  struct Market {
    Int listings = 0;
    Ints sum;
    // It is empty until it is needed.
    std::vector<float> centroid;
  };
  const Rows<float>& vectors_;
  const Row* markets_;
  Int& vectors_summed_;
  std::map<Row, Market> by_market_;
  Int unknown_ = 0;
};

// Writes each candidate's cosine and cause for one history. A listing counts once however many of
// `stays` cover a moment, and not at all while one of `excluded` does.
void write_cosines(const Stays& stays, const Stays& excluded, Centroids centroids,
                   const Ints& offsets, const Row* candidates, float* cosines, uint8_t* causes) {
  struct Change {
    Int moment, row, stays, excluded;
  };
  std::vector<Change> changes;
  for (const auto& [row, start, stop] : stays)
    changes.insert(changes.end(), {{start, row, 1, 0}, {stop, row, -1, 0}});
  for (const auto& [row, start, stop] : excluded)
    changes.insert(changes.end(), {{start, row, 0, 1}, {stop, row, 0, -1}});
  std::stable_sort(changes.begin(), changes.end(),
                   [](const Change& a, const Change& b) { return a.moment < b.moment; });
  std::unordered_map<Int, std::pair<Int, Int>> counts;
  auto next = changes.begin();
  for (Int moment = 0; moment + 1 < Int(offsets.size()); ++moment) {
    for (; next != changes.end() && next->moment == moment; ++next) {
      auto& [covering, excluding] = counts[next->row];
      const bool was_inside = covering > 0 && excluding == 0;
      covering += next->stays;
      excluding += next->excluded;
      const bool is_inside = covering > 0 && excluding == 0;
      if (is_inside != was_inside) centroids.change(next->row, is_inside ? 1 : -1);
    }
    for (Int n = offsets[moment]; n < offsets[moment + 1]; ++n) {
      cosines[n] = candidates[n] < 0 ? NAN : centroids.nearest(candidates[n]);
      causes[n] = centroids.cause();
    }
  }
}

template <class T>
std::vector<T> vector_of(py::handle source) {
  const Array<T> array(py::reinterpret_borrow<py::object>(source));
  return {array.data(), array.data() + array.size()};
}

bool are_offsets(const Ints& offsets, Int lists, Int items) {
  return Int(offsets.size()) == lists + 1 && std::is_sorted(offsets.begin(), offsets.end()) &&
         offsets.front() >= 0 && offsets.back() <= items;
}

// The showings and the facts of some guests. Every rule against leaks is in this class.
class Histories {
 public:
  explicit Histories(py::handle source) {
    auto ints = [&](const char* name) { return vector_of<Int>(source.attr(name)); };
    auto floats = [&](const char* name) { return vector_of<double>(source.attr(name)); };
    const Events events{ints("guests"),      ints("times"),           ints("kinds"),
                        ints("listings"),    ints("searches"),        ints("sessions"),
                        floats("positions"), floats("dwell_seconds"), ints("offsets"),
                        ints("listed")};
    for (size_t size :
         {events.guests.size(), events.kinds.size(), events.listings.size(), events.searches.size(),
          events.sessions.size(), events.positions.size(), events.dwell_seconds.size()})
      require(Int(size) == events.size(), "Each column needs a value for each event.");
    require(are_offsets(events.offsets, events.size(), events.listed.size()), "Bad offsets.");
    showings_ = showings_of(events);
    answered_ = answered_showings(events, showings_);
    for (Int n = 0; n < events.size(); ++n) add_facts(events, n);
  }

  py::tuple showings() const {
    auto column = [&](Int Showing::* field) {
      Ints values;
      for (const Showing& showing : showings_) values.push_back(showing.*field);
      return array_of(values);
    };
    return py::make_tuple(column(&Showing::event), column(&Showing::page),
                          column(&Showing::listing), column(&Showing::position),
                          array_of(answered_));
  }

  py::tuple cosines(py::handle moments, py::handle candidate_offsets, const Array<Row>& candidates,
                    py::handle version_rows, py::handle listing_vectors, const Array<Row>& markets,
                    Int known_by) {
    const Ints guests = vector_of<Int>(moments.attr("guests"));
    const Ints times = vector_of<Int>(moments.attr("times"));
    const Ints offsets = vector_of<Int>(candidate_offsets), rows = vector_of<Int>(version_rows);
    const Rows<float> vectors(listing_vectors);
    require(guests.size() == times.size() && markets.size() == vectors.size(), "The sizes differ.");
    require(are_offsets(offsets, times.size(), candidates.size()), "Bad offsets.");
    check_rows(candidates, vectors.size(), NO_ROW);
    std::vector<std::pair<Int, Int>> keys;
    for (size_t n = 0; n < times.size(); ++n) keys.push_back({guests[n], times[n]});

    auto stays_of = [&](const std::vector<Fact>& facts) {
      auto moments_up_to = [&](Int guest, Int time) -> Int {
        return std::upper_bound(keys.begin(), keys.end(), std::pair(guest, time)) - keys.begin();
      };
      Stays stays;
      for (const auto& [guest, listing, known, last] : facts) {
        // Unknown listings get rows of their own past the end, so that they stay distinct.
        const Int row = rows.at(listing) < 0 ? vectors.size() + listing : rows[listing];
        const Stay stay{row, moments_up_to(guest, std::min(known, known_by)),
                        moments_up_to(guest, last)};
        if (stay.start < stay.stop) stays.push_back(stay);
      }
      return stays;
    };
    const Stays clicks = stays_of(clicks_), long_clicks = stays_of(long_clicks_);
    const Stays bookings = stays_of(bookings_);
    // Each feature's history, and what it excludes, in the order of `definition.FEATURES`.
    const std::vector<std::pair<Stays, Stays>> histories = {
        {clicks, {}},
        {long_clicks, {}},
        {stays_of(skips_), clicks},
        {stays_of(wishlists_), {}},
        {stays_of(inquiries_), bookings},
        {bookings, {}},
        {latest_only(long_clicks), {}},
    };
    const Index features = histories.size(), size = candidates.size();
    Array<float> cosines({features, size});
    Array<uint8_t> causes({features, size});
    for (Index n = 0; n < features; ++n)
      write_cosines(histories[n].first, histories[n].second,
                    Centroids(vectors, markets.data(), vectors_summed), offsets, candidates.data(),
                    cosines.mutable_data() + n * size, causes.mutable_data() + n * size);
    return py::make_tuple(cosines, causes);
  }

  // How many vectors `cosines` has added to a centroid or taken from one.
  Int vectors_summed = 0;

 private:
  void add_facts(const Events& events, Int n) {
    const Int time = events.times[n];
    const Fact fact{events.guests[n], events.listings[n], time, time + HISTORY};
    if (fact.listing < 0) return;
    if (events.kinds[n] == WISHLIST) wishlists_.push_back(fact);
    if (events.kinds[n] == INQUIRY) inquiries_.push_back(fact);
    if (events.kinds[n] == BOOK) bookings_.push_back(fact);
    if (events.kinds[n] != CLICK) return;
    clicks_.push_back(fact);
    // A click is known to be long only once its dwell has passed.
    if (const double dwell = events.dwell_seconds[n]; dwell > LONG_CLICK_SECONDS) {
      long_clicks_.push_back(fact);
      long_clicks_.back().known += std::llrint(std::min<double>(dwell, HISTORY / SECOND) * SECOND);
    }
    // What stood above the clicked result was skipped. That is known at the click, and it ages
    // from the time at which it was shown.
    for (Int above = answered_[n] - 1; above >= 0; --above) {
      const Showing &clicked = showings_[answered_[n]], &skipped = showings_[above];
      const Int distance = clicked.position - skipped.position;
      if (skipped.page != clicked.page || distance > MAX_SKIPS_A_CLICK) break;
      if (distance == 0 || skipped.event > n || skipped.listing < 0) continue;
      const Int shown = events.times[std::min(skipped.event, clicked.event)];
      skips_.push_back({fact.guest, skipped.listing, time, shown + HISTORY});
    }
  }

  std::vector<Showing> showings_;
  Ints answered_;
  std::vector<Fact> clicks_, long_clicks_, skips_, wishlists_, inquiries_, bookings_;
};

Array<double> booking_means(py::handle moments, py::handle bookings, const Array<Int>& booked,
                            const Array<double>& measures) {
  const Array<Int> guests = py::object(moments.attr("guests")),
                   times = py::object(moments.attr("times"));
  const Array<Int> bookers = py::object(bookings.attr("guests")),
                   booked_at = py::object(bookings.attr("times"));
  const Index count = guests.size(), size = booked.size();
  require(times.size() == count && bookers.size() == size && booked_at.size() == size &&
              measures.ndim() == 2 && measures.shape(0) == size,
          "The sizes differ.");
  const Index width = measures.shape(1);
  Array<double> means({1 + width, count});
  std::vector<double> sums(width), known(width);
  for (Index moment = 0, next = 0, made = 0; moment < count; ++moment) {
    const Int guest = guests.data()[moment];
    if (moment == 0 || guest != guests.data()[moment - 1]) {
      sums.assign(width, 0), known.assign(width, 0), made = 0;
      while (next < size && bookers.data()[next] < guest) ++next;
    }
    for (; next < size && bookers.data()[next] == guest &&
           booked_at.data()[next] < times.data()[moment];
         ++next, ++made) {
      for (Index n = 0; booked.data()[next] >= 0 && n < width; ++n) {
        const double value = measures.data()[next * width + n];
        if (!std::isnan(value)) sums[n] += value, ++known[n];
      }
    }
    double* own = means.mutable_data() + moment;
    own[0] = made ? made : NAN;
    for (Index n = 0; n < width; ++n) own[(1 + n) * count] = known[n] ? sums[n] / known[n] : NAN;
  }
  return means;
}

Array<Int> finest_types(const Array<Int>& keys, const std::vector<Array<Int>>& buckets) {
  require(!buckets.empty(), "A type needs an attribute.");
  const Index count = buckets[0].size();
  for (const Array<Int>& column : buckets) require(column.size() == count, "The sizes differ.");
  const Int *first = keys.data(), *last = first + keys.size();
  Ints types(count);
  for (Index n = 0; n < count; ++n) {
    for (const Array<Int>& column : buckets) {
      const Int wanted = (types[n] << BUCKET_BITS) + column.data()[n];
      const Int* found = std::lower_bound(first, last, wanted);
      if (found == last || *found != wanted) break;
      types[n] = found - first + 1;
    }
  }
  return array_of(types);
}

}  // namespace

PYBIND11_MODULE(histories, module) {
  module.attr("HISTORY") = HISTORY;
  module.attr("OUTCOME_WINDOW") = OUTCOME_WINDOW;
  module.attr("BUCKET_BITS") = BUCKET_BITS;
  module.def("booking_means", booking_means);
  module.def("finest_types", finest_types);
  py::class_<Histories>(module, "Histories")
      .def(py::init<py::handle>())
      .def_readonly("vectors_summed", &Histories::vectors_summed)
      .def("showings", &Histories::showings)
      .def("cosines", &Histories::cosines);
}
