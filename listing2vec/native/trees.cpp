// Growing the trees of an Annoy index, by Annoy's method and in the layout of its file.
// `trees.pyi` documents what Python sees.
#include <numeric>
#include <random>

#include "arrays.hpp"

namespace {

// A node is its number of descendants, its two children and the normal of its hyperplane. A leaf
// lists its rows in place of the last two.
constexpr Index HEADER = 3;

class Tree {
 public:
  Tree(const float* vectors, Index size, Index dim, uint32_t seed)
      : vectors_(vectors), size_(size), dim_(dim), random_(seed) {
    std::vector<Row> rows(size);
    std::iota(rows.begin(), rows.end(), 0);
    grow(rows.data(), size);
  }

  std::vector<int32_t> nodes;

 private:
  // Adds the subtree of these rows, children first, and returns the number of its root.
  int32_t grow(Row* rows, Index count) {
    std::vector<int32_t> node(HEADER + dim_);
    node[0] = count;
    if (count < Index(node.size())) {
      std::copy_n(rows, count, node.begin() + 1);
    } else {
      std::vector<float> normal(dim_);
      const Index behind = split(rows, count, normal);
      node[1] = grow(rows, behind);
      node[2] = grow(rows + behind, count - behind);
      std::memcpy(node.data() + HEADER, normal.data(), dim_ * sizeof(float));
    }
    nodes.insert(nodes.end(), node.begin(), node.end());
    return size_ + nodes.size() / node.size() - 1;
  }

  // Chooses a hyperplane, moves the rows behind it to the front, and returns their number.
  Index split(Row* rows, Index count, std::vector<float>& normal) {
    constexpr int TRIES = 3;
    for (int tried = 1; tried <= TRIES; ++tried) {
      choose_normal(rows, count, normal.data());
      const Index behind = partition(rows, count, normal.data());
      const double smaller_share = double(std::min(behind, count - behind)) / count;
      if (smaller_share > (tried < TRIES ? 0.05 : 0.01)) return behind;
    }
    // The rows are nearly all equal. With a zero normal, a search takes both halves alike.
    std::fill(normal.begin(), normal.end(), 0.0f);
    return count / 2;
  }

  // The hyperplane lies between two centres, which online k-means finds on a sample of the rows.
  VECTORISED void choose_normal(const Row* rows, Index count, float* normal) {
    constexpr Index SAMPLE = 200;
    const float* sample[SAMPLE];
    for (const float*& one : sample) one = vector(rows[uint64_t(random_()) * count >> 32]);
    // Each centre is kept as the sum of its members, since only its direction matters.
    std::vector<float> sums(2 * dim_);
    float members[2] = {}, lengths[2] = {};
    const auto distance = [&](int side, const float* other) {
      return members[side] * (1 - dot(&sums[side * dim_], other, dim_) / lengths[side]);
    };
    for (Index n = 0; n < SAMPLE; ++n) {
      const int side = n < 2 ? n : distance(1, sample[n]) < distance(0, sample[n]);
      float* sum = &sums[side * dim_];
      for (Index d = 0; d < dim_; ++d) sum[d] += sample[n][d];
      members[side] += 1;
      lengths[side] = length(sum);
    }
    for (Index d = 0; d < dim_; ++d) normal[d] = sums[d] / lengths[0] - sums[dim_ + d] / lengths[1];
    const float scale = 1 / length(normal);
    for (Index d = 0; d < dim_; ++d) normal[d] *= scale;
  }

  // Keeps the rows of each side in order, so that their vectors are read from memory in order.
  VECTORISED Index partition(Row* rows, Index count, const float* normal) {
    constexpr Index AHEAD = 8;
    in_front_.resize(size_);
    Index behind = 0;
    for (Index n = 0; n < count; ++n) {
      const float* later = vector(rows[std::min(n + AHEAD, count - 1)]);
      for (Index d = 0; d < dim_; d += 16) __builtin_prefetch(later + d);
      const Row row = rows[n];
      in_front_[n - behind] = rows[behind] = row;
      behind += dot(normal, vector(row), dim_) < 0;
    }
    std::copy_n(in_front_.begin(), count - behind, rows + behind);
    return behind;
  }

  const float* vector(Row row) const { return vectors_ + row * dim_; }
  float length(const float* values) const { return std::sqrt(dot(values, values, dim_)) + 1e-20f; }

  const float* vectors_;
  Index size_, dim_;
  std::mt19937 random_;
  std::vector<Row> in_front_;
};

py::array grow_tree(const Array<float>& vectors, uint32_t seed) {
  require(vectors.ndim() == 2, "The vectors must be a matrix.");
  const Index size = vectors.shape(0), dim = vectors.shape(1);
  std::vector<int32_t> nodes;
  {
    ReleaseGil released(true);
    nodes = Tree(vectors.data(), size, dim, seed).nodes;
  }
  return array_of(nodes).reshape({Index(-1), HEADER + dim});
}

}  // namespace

PYBIND11_MODULE(trees, module) { module.def("grow_tree", &grow_tree); }
