// The compiled steps of the query path. `query.pyi` documents what Python sees of them.
#include "single_query.hpp"

static void add_ids(py::module_& module) {
  py::class_<IdColumn>(module, "IdColumn")
      .def(py::init<Array<int32_t>, Array<uint8_t>, std::optional<Array<uint64_t>>>())
      .def_readonly("lookup", &IdColumn::lookup);
  py::class_<Ids>(module, "Ids")
      .def(py::init<const IdColumn&, std::optional<IdColumn>>())
      .def("row", &Ids::row)
      .def("rows", &Ids::rows)
      .def("ids", &Ids::ids)
      .def("neighbours", &Ids::neighbours);
  module.def("best_first", &best_first);
}

static void add_conditions(py::module_& module) {
  py::class_<Condition>(module, "Condition").def("negated", &Condition::negated);
  module.def("marked", marked);
  module.def("among", among);
  module.def("has_label", has_label);
  module.def("has_label_in_list", has_label_in_list);
  module.def("between", between);
  module.def("one_of", one_of);
  module.def("within", within);
  py::class_<Calendar>(module, "Calendar")
      .def(py::init<std::vector<Array<uint8_t>>, Index, Array<int32_t>, Array<uint16_t>,
                    Array<uint16_t>, Array<uint16_t>>())
      .def("free", &Calendar::free);
  py::class_<Filter>(module, "Filter")
      .def(py::init<Array<bool>, Array<int32_t>, int32_t, py::iterable>())
      .def("passes", &Filter::passes)
      .def("select", &Filter::select)
      .def("first", &Filter::first);
}

static void add_simple_score(py::module_& module) {
  module.attr("HISTORY_CLICKS") = HISTORY_CLICKS;
  py::class_<SimpleScore>(module, "SimpleScore")
      .def(py::init<py::handle>())
      .def("centre", &SimpleScore::centre)
      .def("queries", &SimpleScore::queries);
  module.def("best_of_one", best_of_one);
  module.def("continued", continued);
}

static void add_ranker(py::module_& module) {
  py::class_<Covisits>(module, "Covisits")
      .def(py::init<py::handle>())
      .def("strongest", &Covisits::strongest);
  module.def("take_turns", take_turns);
  module.def("latest_clicks", latest_clicks);
  py::class_<Network>(module, "Network")
      .def(py::init<py::handle, const std::vector<std::string>&>())
      .def("score_matrix", &Network::score_matrix);
  py::class_<FeatureSource, std::shared_ptr<FeatureSource>>(module, "FeatureSource")
      .def(py::init<py::handle, py::dict, py::handle, Array<int32_t>, Index>())
      .def_readonly("pair_names", &FeatureSource::pair_names)
      .def_readonly("history_names", &FeatureSource::history_names)
      .def("for_pairs", &FeatureSource::for_pairs)
      .def("for_histories", &FeatureSource::for_histories);
  py::class_<ListingRanker>(module, "ListingRanker")
      .def(py::init<std::shared_ptr<FeatureSource>, py::handle>())
      .def("ranked", &ListingRanker::ranked);
  py::class_<HistoryRanker>(module, "HistoryRanker")
      .def(py::init<std::shared_ptr<FeatureSource>, py::handle>())
      .def("ranked", &HistoryRanker::ranked);
}

static void add_tables(py::module_& module) {
  module.def("cosine_floors", &cosine_floors);
  py::class_<Table, std::shared_ptr<Table>>(module, "Table")
      .def(py::init<py::handle>())
      .def("lookup", &Table::lookup);
  py::class_<RevisedTable, Table, std::shared_ptr<RevisedTable>>(module, "RevisedTable")
      .def(py::init<const Table&, std::optional<Array<float>>, const ListingRanker&,
                    const Array<Row>&, const Array<Row>&, const Array<bool>&>());
}

PYBIND11_MODULE(query, module) {
  add_ids(module);
  add_conditions(module);
  add_simple_score(module);
  add_ranker(module);
  add_tables(module);
  py::class_<SingleQueries>(module, "SingleQueries")
      .def(py::init<const Ids&, const Filter&, py::handle, const SimpleScore&,
                    std::array<std::shared_ptr<Table>, 2>, std::optional<HistoryRanker>, Index,
                    py::type>())
      .def("answer", &SingleQueries::answer);
}
