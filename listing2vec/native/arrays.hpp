// Views of NumPy arrays, and the few numeric loops that everything else is built from.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace py = pybind11;

// The module is built for any x86-64 processor. A function with this mark is compiled a second
// time for processors with AVX and FMA, and the loader picks the one that suits the machine.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("fma", "default")))
#else
#define VECTORISED
#endif

// A contiguous array. An argument of another type or layout is converted, which copies it.
template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Index = py::ssize_t;
using Row = int32_t;

constexpr Row NO_ROW = -1;
constexpr float NO_SCORE = -std::numeric_limits<float>::infinity();

// Eight floats, which the compiler maps to whatever vector registers the processor has.
typedef float Lanes __attribute__((vector_size(32), aligned(4), may_alias));
constexpr Index LANES = 8;

VECTORISED static float dot(const float* left, const float* right, Index size) {
  Lanes sums = {};
  Index n = 0;
  for (; n + LANES <= size; n += LANES) {
    sums += *reinterpret_cast<const Lanes*>(left + n) * *reinterpret_cast<const Lanes*>(right + n);
  }
  float sum = ((sums[0] + sums[4]) + (sums[1] + sums[5])) +
              ((sums[2] + sums[6]) + (sums[3] + sums[7]));
  for (; n < size; ++n) sum += left[n] * right[n];
  return sum;
}

// Returns the value of a finite float16, given as its bits.
inline float from_half(uint16_t half) {
  const uint32_t bits = uint32_t(half & 0x8000) << 16 | uint32_t(half & 0x7FFF) << 13;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value * 0x1p112f;
}

inline void require(bool holds, const char* message) {
  if (!holds) throw py::value_error(message);
}

// Raises IndexError unless every row is below `size` and at least `lowest`.
inline void check_rows(const Array<Row>& rows, Index size, Row lowest = 0) {
  const Row* values = rows.data();
  for (Index n = 0, count = rows.size(); n < count; ++n) {
    if (values[n] < lowest || values[n] >= size) throw py::index_error("A row is out of range.");
  }
}

template <class T>
Array<T> array_of(const std::vector<T>& values) {
  Array<T> array(values.size());
  std::copy(values.begin(), values.end(), array.mutable_data());
  return array;
}

// Lets other threads run Python during long work. Short work keeps the GIL, since getting it
// back can take longer than the work itself.
class ReleaseGil {
 public:
  explicit ReleaseGil(bool is_long) {
    if (is_long) released_.emplace();
  }

 private:
  std::optional<py::gil_scoped_release> released_;
};

// An array with a row for each listing. It views a NumPy array or a `core.arrays.Layered`, in
// which `slots` says which rows are replaced by those of a second, smaller array.
template <class T>
class Rows {
 public:
  Rows() = default;

  explicit Rows(py::handle source) {
    const bool plain = py::isinstance<py::array>(source);
    base_ = held<T>(plain ? py::reinterpret_borrow<py::object>(source) : source.attr("base"));
    const auto base = py::reinterpret_borrow<py::array>(owners_[0]);
    size_ = base_size_ = base.shape(0);
    for (Index axis = 1; axis < base.ndim(); ++axis) width_ *= base.shape(axis);
    if (plain) return;
    layer_ = held<T>(source.attr("layer"));
    slots_ = held<Row>(source.attr("slots"));
    size_ = py::len(owners_[2]);
  }

  Index size() const { return size_; }
  Index width() const { return width_; }

  const T* operator[](Row row) const {
    if (slots_ && slots_[row] >= 0) return layer_ + slots_[row] * width_;
    return base_ + row * width_;
  }

  // Returns a row as it is without the layer, which saves looking up its slot.
  const T* in_base(Row row) const { return base_ + row * width_; }

  // Starts loading a row from memory, so that many rows can be on their way at once. It assumes
  // that the row is not in the layer, since reading its slot would itself wait for memory.
  [[gnu::always_inline]] void prefetch(Row row) const {
    if (row >= base_size_) return;
    const char* start = reinterpret_cast<const char*>(in_base(row));
    for (size_t byte = 0; byte < width_ * sizeof(T); byte += 64) __builtin_prefetch(start + byte);
  }

 private:
  template <class Value>
  const Value* held(const py::object& source) {
    const Array<Value> array(source);
    owners_[held_++] = array;
    return array.data();
  }

  py::object owners_[3];
  int held_ = 0;
  const T *base_ = nullptr, *layer_ = nullptr;
  const Row* slots_ = nullptr;
  Index size_ = 0, base_size_ = 0, width_ = 1;
};

// A view of a `core.arrays.Ragged`: list `n` is `values[offsets[n] : offsets[n + 1]]`.
class Ragged {
 public:
  explicit Ragged(py::handle source)
      : values_(py::object(source.attr("values"))), offsets_(py::object(source.attr("offsets"))) {}

  Index size() const { return offsets_.size() - 1; }
  const Row* values() const { return values_.data(); }

  // A list that does not exist is empty, like that of a listing added since training.
  int64_t start(Index n) const { return n >= 0 && n < size() ? offsets_.data()[n] : 0; }
  int64_t stop(Index n) const { return n >= 0 && n < size() ? offsets_.data()[n + 1] : 0; }
  const Row* begin(Index n) const { return values() + start(n); }
  const Row* end(Index n) const { return values() + stop(n); }
  Index length(Index n) const { return stop(n) - start(n); }

  // Raises IndexError unless every value of list `n` is a row below `size`.
  void check(Index n, Index size) const {
    if (std::any_of(begin(n), end(n), [&](Row row) { return row < 0 || row >= size; })) {
      throw py::index_error("A row is out of range.");
    }
  }

 private:
  Array<Row> values_;
  Array<int64_t> offsets_;
};
