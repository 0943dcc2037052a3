// Listing ids and their rows, read straight from a version's mapped files.
//
// Worker processes share those files. A dict would cost each of them hundreds of megabytes on a
// large catalogue.
#pragma once

#include <array>
#include <string_view>

#include "lists.hpp"

// The CRC-32 that zlib computes. Stored lookups are sorted by it.
inline uint32_t checksum(std::string_view text) {
  static const auto table = [] {
    std::array<uint32_t, 256> table;
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t value = byte;
      for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1 ? 0xEDB88320u : 0);
      table[byte] = value;
    }
    return table;
  }();
  uint32_t value = ~0u;
  for (const unsigned char byte : text) value = table[(value ^ byte) & 0xFF] ^ value >> 8;
  return ~value;
}

// An Arrow column of ids, with a sorted lookup whose entries hold a checksum above a row.
class IdColumn {
 public:
  IdColumn(Array<int32_t> offsets, Array<uint8_t> text, std::optional<Array<uint64_t>> stored)
      : offsets_(offsets), text_(text), lookup(stored ? *stored : Array<uint64_t>(size())) {
    require(lookup.size() == size(), "Each id needs an entry in the lookup.");
    if (stored) return;
    uint64_t* entries = lookup.mutable_data();
    for (Row row = 0; row < size(); ++row) entries[row] = uint64_t(checksum(id(row))) << 32 | row;
    std::sort(entries, entries + size());
  }

  Index size() const { return offsets_.shape(0) - 1; }

  std::string_view id(Row row) const {
    const int32_t* offsets = offsets_.data() + row;
    return {reinterpret_cast<const char*>(text_.data()) + offsets[0],
            size_t(offsets[1] - offsets[0])};
  }

  // A search for an id's entry of the lookup. Checksums are spread evenly, so a proportional guess
  // and one correction come close. Many searches advance side by side, so that their waits for
  // memory overlap.
  struct Search {
    std::string_view wanted;
    uint64_t digest;
    Index guess;
  };

  [[gnu::always_inline]] Search begin(std::string_view wanted) const {
    const uint64_t digest = checksum(wanted);
    const Index guess = digest * size() >> 32;
    __builtin_prefetch(lookup.data() + guess);
    return {wanted, digest, guess};
  }

  void correct(Search& search) const {
    if (size() == 0) return;
    const int64_t error = int64_t(search.digest) - int64_t(lookup.data()[search.guess] >> 32);
    search.guess = std::clamp<Index>(search.guess + (error * size() >> 32), 0, size() - 1);
    __builtin_prefetch(lookup.data() + search.guess);
  }

  Row row(std::string_view wanted) const {
    Search search = begin(wanted);
    correct(search);
    return finish(search);
  }

  // Widens a window around the guess until it must hold the entry, and returns the row or NO_ROW.
  Row finish(const Search& search) const {
    const auto [wanted, digest, guess] = search;
    const uint64_t* entries = lookup.data();
    const Index count = size();
    Index low = guess, high = guess;
    for (Index step = 8; low > 0 && entries[low] >> 32 >= digest; step *= 2) {
      low = std::max<Index>(0, low - step);
    }
    for (Index step = 8; high < count && entries[high] >> 32 < digest; step *= 2) {
      high = std::min(count, high + step);
    }
    const uint64_t* entry = std::lower_bound(entries + low, entries + high, digest << 32);
    for (; entry < entries + count && *entry >> 32 == digest; ++entry) {
      if (id(Row(*entry)) == wanted) return Row(*entry);
    }
    return NO_ROW;
  }

 private:
  Array<int32_t> offsets_;
  Array<uint8_t> text_;

 public:
  Array<uint64_t> lookup;
};

// Makes instances of a tuple class, in a fraction of the time that calling the class takes.
class NeighbourMaker {
 public:
  explicit NeighbourMaker(const py::type& type)
      : type_(reinterpret_cast<PyTypeObject*>(type.ptr())) {
    require(PyType_IsSubtype(type_, &PyTuple_Type), "A neighbour is a tuple.");
  }

  py::object operator()(const py::object& id, float score, float cosine) const {
    const py::tuple arguments = py::make_tuple(py::make_tuple(id, score, cosine));
    PyObject* neighbour = PyTuple_Type.tp_new(type_, arguments.ptr(), nullptr);
    if (!neighbour) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(neighbour);
  }

 private:
  PyTypeObject* type_;
};

// Returns a tuple of the class `type` for each id, best first. Equal scores keep their order.
inline py::list best_first(const py::type& type, const py::list& ids, const Array<float>& scores,
                           const Array<float>& cosines) {
  const Index size = ids.size();
  require(scores.size() == size && cosines.size() == size, "The sizes differ.");
  std::vector<Scored> entries(size);
  for (Row n = 0; n < size; ++n) entries[n] = {n, scores.data()[n]};
  sort_by_score(entries);
  py::list neighbours(size);
  NeighbourMaker make(type);
  for (Index n = 0; n < size; ++n) {
    const auto [position, score] = entries[n];
    neighbours[n] = make(ids[position], score, cosines.data()[position]);
  }
  return neighbours;
}

// The ids of a version's listings, and of those that the catalogue has added since.
class Ids {
 public:
  // `added` has the ids of the rows after the last of `own`, in order.
  Ids(const IdColumn& own, std::optional<IdColumn> added) : own_(own), added_(std::move(added)) {}

  Index size() const { return own_.size() + (added_ ? added_->size() : 0); }

  // Returns NO_ROW for an unknown id. A whole number stands for its digits.
  Row row(py::handle id) const {
    const py::object text = as_text(id);
    return or_added(own_.row(bytes_of(text)), bytes_of(text));
  }

  std::vector<Row> rows_of(py::iterable ids) const {
    constexpr size_t AT_ONCE = 32;
    std::vector<py::object> texts;
    for (py::handle id : ids) texts.push_back(as_text(id));
    std::vector<Row> rows(texts.size());
    for (size_t first = 0; first < texts.size(); first += AT_ONCE) {
      const size_t count = std::min(AT_ONCE, texts.size() - first);
      IdColumn::Search searches[AT_ONCE];
      for (size_t n = 0; n < count; ++n) searches[n] = own_.begin(bytes_of(texts[first + n]));
      for (size_t n = 0; n < count; ++n) own_.correct(searches[n]);
      for (size_t n = 0; n < count; ++n) {
        rows[first + n] = or_added(own_.finish(searches[n]), searches[n].wanted);
      }
    }
    return rows;
  }

  Array<Row> rows(py::iterable ids, bool only_known) const {
    std::vector<Row> rows = rows_of(ids);
    if (only_known) rows.erase(std::remove(rows.begin(), rows.end(), NO_ROW), rows.end());
    return array_of(rows);
  }

  py::str id(Row row) const {
    const std::string_view own = text(row);
    return py::str(own.data(), own.size());
  }

  py::list ids(py::iterable rows) const {
    py::list ids;
    for (py::handle row : rows) ids.append(id(row.cast<Row>()));
    return ids;
  }

  // Returns a tuple of the class `type` for each row: its id, its score and its cosine with
  // `query`.
  py::list neighbours(py::type type, const Array<Row>& rows, const Array<float>& scores,
                      py::handle listing_vectors, const Array<float>& query) const {
    const Rows<float> vectors(listing_vectors);
    require(rows.size() == scores.size() && query.size() == vectors.width(), "The sizes differ.");
    check_rows(rows, vectors.size());
    std::vector<Scored> entries(rows.size());
    for (size_t n = 0; n < entries.size(); ++n) entries[n] = {rows.data()[n], scores.data()[n]};
    return neighbours_of(type, entries, vectors, query.data());
  }

  py::list neighbours_of(const py::type& type, const std::vector<Scored>& entries,
                         const Rows<float>& vectors, const float* query) const {
    for (const Scored& entry : entries) vectors.prefetch(entry.row);
    for (const Scored& entry : entries) __builtin_prefetch(text(entry.row).data());
    py::list neighbours(entries.size());
    NeighbourMaker make(type);
    for (size_t n = 0; n < entries.size(); ++n) {
      const auto [row, score] = entries[n];
      neighbours[n] = make(id(row), score, dot(vectors[row], query, vectors.width()));
    }
    return neighbours;
  }

 private:
  std::string_view text(Row row) const {
    if (row < 0 || row >= size()) throw py::index_error("A row is out of range.");
    return row < own_.size() ? own_.id(row) : added_->id(row - own_.size());
  }

  Row or_added(Row own_row, std::string_view wanted) const {
    if (own_row >= 0 || !added_) return own_row;
    const Row row = added_->row(wanted);
    return row < 0 ? NO_ROW : own_.size() + row;
  }

  // Text with a lone surrogate has no UTF-8 form. It gives bytes that are no stored id's.
  static std::string_view bytes_of(py::handle text) {
    Py_ssize_t length;
    if (const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &length))
      return {bytes, size_t(length)};
    PyErr_Clear();
    return "\xFF";
  }

  static py::object as_text(py::handle id) {
    if (PyUnicode_Check(id.ptr())) return py::reinterpret_borrow<py::object>(id);
    if (PyIndex_Check(id.ptr()) && !py::isinstance<py::array>(id)) return py::str(id);
    const py::object error = py::module_::import("listing2vec.core.errors").attr("InputError");
    py::set_error(error, py::str("A listing id is a string, not {!r:.80}.").format(id));
    throw py::error_already_set();
  }

  IdColumn own_;
  std::optional<IdColumn> added_;
};
