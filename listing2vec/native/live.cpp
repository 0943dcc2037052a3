// The live state's updates and features. `live.pyi` documents what Python sees of them.
#include "live_state/arrow.hpp"
#include "live_state/cases.hpp"
#include "live_state/features.hpp"
#include "live_state/tracking.hpp"

namespace live {
namespace {

struct Events {
  std::vector<VisitorEvent> items;
};

// Wraps a Python function that takes a list of keys, and returns a list of their values.
// A value that is None or empty stands for a key that the state lacks.
Values::Read reader_of(py::object read) {
  if (read.is_none()) return nullptr;
  return [read](const std::vector<std::string_view>& keys, const Values::Found& found) {
    std::size_t index = 0;
    for (py::handle stored : py::list(read(keys))) {
      if (!stored.is_none() && py::len(stored))
        found(index, py::reinterpret_borrow<py::bytes>(stored));
      ++index;
    }
  };
}

void add_batch(Events& events, py::handle batch, Time now) {
  const py::tuple capsules = batch.attr("__arrow_c_array__")();
  read_events(*py::capsule(capsules[1]).get_pointer<ArrowArray>(), now, events.items);
}

void sort_as_sent(Events& events) {
  auto order = [](const VisitorEvent& sent) {
    const Event& event = sent.event;
    return std::tuple(event.sent_time(), event.sequence.value_or(0), event.kind != Kind::impression,
                      sent.record);
  };
  std::stable_sort(events.items.begin(), events.items.end(),
                   [&](auto& a, auto& b) { return order(a) < order(b); });
}

std::vector<std::int64_t> apply_all(Values& values, const Events& events) {
  const auto is_new = apply_events(values, events.items.data(), events.items.size());
  std::set<std::int64_t> repeated;
  for (std::size_t n = 0; n < is_new.size(); ++n)
    if (!is_new[n]) repeated.insert(events.items[n].record);
  for (std::size_t n = 0; n < is_new.size(); ++n)
    if (is_new[n]) repeated.erase(events.items[n].record);
  return {repeated.begin(), repeated.end()};
}

std::size_t apply_before(Values& values, const Events& events, std::size_t start, Time time) {
  std::size_t stop = start;
  while (stop < events.items.size() && events.items[stop].event.time < time) ++stop;
  if (stop > start) apply_events(values, &events.items[start], stop - start);
  return stop;
}

py::tuple changes_of(Values& values) {
  std::vector<std::pair<std::string_view, const Values::Entry*>> changed;
  for (const auto& [key, entry] : values.entries())
    if (entry.changed) changed.push_back({key, &entry});
  // A database writes keys fastest in the order of its index.
  std::sort(changed.begin(), changed.end());
  py::list overwritten, dated, deleted;
  for (const auto& [key, entry] : changed) {
    if (std::holds_alternative<std::monostate>(entry->value))
      deleted.append(key);
    else
      (entry->stored_time == entry->time ? overwritten : dated)
          .append(py::make_tuple(key, py::bytes(encode(*entry)), entry->time));
  }
  const Time now = time_of(values.get<Clock>(keys::CLOCK));
  return py::make_tuple(overwritten, dated, deleted, now - KEPT);
}

py::list records_of(const Context& context) {
  py::list records;
  for (const Event* event : context.visitor.events()) {
    py::dict record;
    record["timestamp"] = event->time;
    record["event"] = KIND_NAMES[int(event->kind)];
    if (event->is_list)
      record["impressions"] = event->listings;
    else
      record["listing_id"] = event->listing();
    if (!event->search_id.empty()) record["search_id"] = event->search_id;
    if (event->position) record["position"] = *event->position;
    if (event->dwell_seconds) record["dwell_seconds"] = *event->dwell_seconds;
    if (event->sequence) record["sequence"] = *event->sequence;
    if (!event->session_id.empty()) record["session_id"] = event->session_id;
    records.append(record);
  }
  return records;
}

py::tuple popularity_of(const Context& context, const Strings& listings) {
  std::vector<std::int64_t> visitors;
  std::vector<float> clicks;
  for (const Reading& reading : context.counters(listings)) {
    visitors.push_back(reading.visitors);
    clicks.push_back(reading.values[CLICKS][HOURLY] + reading.values[CLICKS][HALF_DAILY]);
  }
  return py::make_tuple(array_of(visitors), array_of(clicks));
}

Listings listings_of(py::handle vectors, Array<std::int64_t> clicks, const py::dict& attributes) {
  Listings listings{Rows<float>(vectors), clicks, {}};
  require(clicks.size() == listings.vectors.size(), "Each listing needs its clicks.");
  for (auto [name, value] : attributes) {
    const auto column = py::reinterpret_borrow<py::array>(value);
    require(column.size() == clicks.size(), "An attribute needs a value for each listing.");
    listings.attributes.emplace_back(py::str(name),
                                     column.dtype().kind() == 'f'
                                         ? Listings::Column(std::in_place_index<0>, column)
                                         : Listings::Column(std::in_place_index<1>, column));
  }
  return listings;
}

// Adds the model's and the attributes' features, after checking the rows that they index with.
void add_listings(Features& features, const Listings& listings, const Array<Row>& rows,
                  const Array<Row>& history, const std::optional<Array<bool>>& trained_on) {
  const Index size = listings.vectors.size();
  require(std::size_t(rows.size()) == features.size(), "Each candidate needs a row.");
  require(!trained_on || trained_on->size() == size, "Each listing needs a flag.");
  check_rows(rows, size, NO_ROW);
  check_rows(history, size);
  RowList own(rows.data(), rows.data() + rows.size()), recent;
  for (Index n = history.size(); n > 0 && recent.size() < RECENT_CLICKS; --n)
    recent.push_back(history.data()[n - 1]);
  features.add_model(listings, own, recent, !trained_on);
  for (Row& row : own)
    if (trained_on && row >= 0 && trained_on->data()[row]) row = NO_ROW;
  features.add_attributes(listings, own, recent);
}

Array<float> matrix_of(const Features& features) {
  Array<float> matrix({features.columns.size(), features.size()});
  float* next = matrix.mutable_data();
  for (const auto& column : features.columns) next = std::copy(column.begin(), column.end(), next);
  return matrix;
}

void bind_events(py::module_& module) {
  py::class_<Events>(module, "Events")
      .def(py::init())
      .def("__len__", [](const Events& events) { return events.items.size(); })
      .def("add_batch", &add_batch)
      .def("add_clicks",
           [](Events& events, const Strings& listings, Time end) {
             Time time = end - Time(listings.size() + 1) * MINUTE;
             for (const std::string& listing : listings) {
               Event& click = events.items.emplace_back().event;
               click.time = time += MINUTE;
               click.listings = {listing};
             }
           })
      .def("add_placement",
           [](Events& events, std::string visitor, Time time, std::string search, Strings shown) {
             require(!shown.empty(), "An impression needs a listing.");
             VisitorEvent& sent = events.items.emplace_back();
             sent.user_id = visitor;
             sent.event = {time, 0, Kind::impression, true, true, shown, search, {}, {}, {}, {}};
           })
      .def("rename_listings",
           [](Events& events, const py::function& rename) {
             for (VisitorEvent& sent : events.items)
               for (std::string& listing : sent.event.listings)
                 if (!listing.empty()) listing = py::str(rename(listing));
           })
      .def("sort_as_sent", &sort_as_sent)
      .def("sessions_before",
           [](const Events& events, const Strings& visitors, const std::vector<Time>& times) {
             require(visitors.size() == times.size(), "Each visitor needs a time.");
             return sessions_before(events.items, visitors, times);
           })
      .def("result_lists",
           [](const Events& events, const std::unordered_map<std::string, RankRequest>& requests) {
             return result_lists(events.items, requests);
           });

  py::class_<ResultList>(module, "ResultList")
      .def_readonly("visitor_id", &ResultList::visitor_id)
      .def_readonly("time", &ResultList::time)
      .def_readonly("given", &ResultList::given)
      .def_readonly("shown", &ResultList::shown)
      .def_readonly("chosen", &ResultList::chosen);
}

void bind_state(py::module_& module) {
  py::class_<Values, std::shared_ptr<Values>>(module, "Values")
      .def(py::init([](py::object read) { return std::make_shared<Values>(reader_of(read)); }))
      .def("apply", &apply_all)
      .def("apply_before", &apply_before)
      .def("erase_user",
           [](Values& values, const std::string& id) {
             return erase_visitor(values, keys::USER + id);
           })
      .def("erase_device",
           [](Values& values, const std::string& id) {
             return erase_visitor(values, keys::DEVICE + id);
           })
      .def("changes", &changes_of);

  py::class_<Context>(module, "Context")
      .def_static("read", &Context::read)
      .def_static("of_events",
                  [](const Events& events, std::optional<Time> at) {
                    return Context::of_events(events.items, at);
                  })
      .def_readonly("at", &Context::at)
      .def_property_readonly("has_state", [](const Context& self) { return bool(self.values); })
      .def("without_state", [](const Context& self) { return Context{self.visitor, self.at, {}}; })
      .def("records", &records_of)
      .def("clicks",
           [](const Context& self) {
             py::list listings;
             for (const Event* click : self.visitor.clicks()) listings.append(click->listing());
             return listings;
           })
      .def("session_clicks", [](const Context& self) { return self.visitor.session_clicks(); })
      .def("trending", &Context::trending)
      .def("covisited",
           [](const Context& self) {
             py::list listings;
             for (const auto& shares : self.covisits())
               for (const CovisitShare& share : shares) listings.append(share.listing);
             return listings;
           })
      .def("popularity", &popularity_of);
}

void bind_features(py::module_& module) {
  py::class_<Listings>(module, "ListingArrays").def(py::init(&listings_of));

  py::class_<Features>(module, "Features")
      .def(py::init<const Context&, Strings>(), py::keep_alive<1, 2>())
      .def("add_positions", &Features::add_positions)
      .def("add_scroll", &Features::add_scroll)
      .def("add_visitor", &Features::add_visitor)
      .def("add_counters", &Features::add_counters)
      .def("add_covisits", &Features::add_covisits)
      .def("add_nightly", &Features::add_nightly)
      .def("add_listings", &add_listings)
      .def_readonly("names", &Features::names)
      .def_property_readonly("last_cosines",
                             [](const Features& self) { return array_of(self.last_cosines); })
      .def("matrix", &matrix_of);
}

}  // namespace
}  // namespace live

PYBIND11_MODULE(live, module) {
  module.attr("MINUTE") = live::MINUTE;
  module.attr("DAY") = live::DAY;
  module.attr("KEPT") = live::KEPT;
  module.attr("SESSION_GAP") = live::SESSION_GAP;
  module.attr("MAX_ACTIONS") = live::MAX_ACTIONS;
  module.attr("MAX_SHOWN") = live::MAX_SHOWN;
  live::bind_events(module);
  live::bind_state(module);
  live::bind_features(module);
}
