// Finding many ids among many others. `matching.pyi` documents what Python sees.
#include <string_view>

#include "arrays.hpp"

namespace {

// A view of an Arrow array of strings.
class Texts {
 public:
  Texts(const Array<int32_t>& offsets, const Array<uint8_t>& bytes)
      : size(offsets.size() - 1),
        offsets_(offsets.data()),
        bytes_(reinterpret_cast<const char*>(bytes.data())) {
    require(size >= 0 && offsets_[0] >= 0 && offsets_[size] <= bytes.size() &&
                std::is_sorted(offsets_, offsets_ + size + 1),
            "The offsets do not fit the bytes.");
  }

  std::string_view operator[](Index n) const {
    return {bytes_ + offsets_[n], size_t(offsets_[n + 1] - offsets_[n])};
  }

  void prefetch_offset(Index n) const { __builtin_prefetch(offsets_ + n); }
  void prefetch_bytes(Index n) const { __builtin_prefetch(bytes_ + offsets_[n]); }

  const Index size;

 private:
  const int32_t* offsets_;
  const char* bytes_;
};

// A hash table of positions in `ids`, with linear probing.
class Table {
 public:
  explicit Table(const Texts& ids) : ids_(ids), slots_(2 * ids.size + 1) {
    for_each(ids, [](Index n, Slot& slot, uint32_t hash) {
      if (slot.row == NO_ROW) slot = {hash, Row(n)};
    });
  }

  void find(const Texts& wanted, Row* rows) {
    for_each(wanted, [&](Index n, Slot& slot, uint32_t) { rows[n] = slot.row; });
  }

 private:
  struct Slot {
    uint32_t hash = 0;
    Row row = NO_ROW;
  };

  // Calls `use` with each text's slot, or with the empty slot where it belongs. A search waits for
  // memory three times, so a batch of them takes each step together.
  template <class Use>
  void for_each(const Texts& texts, Use use) {
    constexpr Index BATCH = 64;
    uint32_t hashes[BATCH];
    Row likely[BATCH];
    for (Index first = 0; first < texts.size; first += BATCH) {
      const Index count = std::min(BATCH, texts.size - first);
      for (Index n = 0; n < count; ++n) {
        hashes[n] = std::hash<std::string_view>()(texts[first + n]);
        __builtin_prefetch(&slots_[home(hashes[n])]);
      }
      for (Index n = 0; n < count; ++n) {
        likely[n] = std::max(0, probe(hashes[n], [](Row) { return true; }).row);
        ids_.prefetch_offset(likely[n]);
      }
      for (Index n = 0; n < count; ++n) ids_.prefetch_bytes(likely[n]);
      for (Index n = 0; n < count; ++n) {
        const auto is_same = [&](Row row) { return ids_[row] == texts[first + n]; };
        use(first + n, probe(hashes[n], is_same), hashes[n]);
      }
    }
  }

  template <class Accept>
  Slot& probe(uint32_t hash, Accept accept) {
    for (size_t place = home(hash);; place = place + 1 < slots_.size() ? place + 1 : 0) {
      Slot& slot = slots_[place];
      if (slot.row == NO_ROW || (slot.hash == hash && accept(slot.row))) return slot;
    }
  }

  size_t home(uint32_t hash) const { return uint64_t(hash) * slots_.size() >> 32; }

  const Texts& ids_;
  std::vector<Slot> slots_;
};

Array<Row> positions(const Array<int32_t>& wanted_offsets, const Array<uint8_t>& wanted_bytes,
                     const Array<int32_t>& id_offsets, const Array<uint8_t>& id_bytes) {
  const Texts wanted(wanted_offsets, wanted_bytes), ids(id_offsets, id_bytes);
  Array<Row> rows(wanted.size);
  Row* out = rows.mutable_data();
  {
    ReleaseGil released(true);
    Table(ids).find(wanted, out);
  }
  return rows;
}

}  // namespace

PYBIND11_MODULE(matching, module) { module.def("positions", &positions); }
