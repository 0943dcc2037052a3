// The inner loops of fitting the ranker's network and the content model. `fitting.pyi` documents
// what Python sees.
#include "arrays.hpp"

namespace {

[[gnu::always_inline]] inline Lanes& lanes(float* values, Index part) {
  return reinterpret_cast<Lanes*>(values)[part];
}

[[gnu::always_inline]] inline const Lanes& lanes(const float* values, Index part) {
  return reinterpret_cast<const Lanes*>(values)[part];
}

// The network ------------------------------------------------------------------------------------

constexpr Index HIDDEN_UNITS = 32, PARTS = HIDDEN_UNITS / LANES;
// The hidden units of three candidates, or their gradients for three features, fill the registers.
constexpr Index TILE = 3;

// The weights of a network, or their gradients.
struct Weights {
  explicit Weights(Index features)
      : linear(features), hidden(features * HIDDEN_UNITS), outputs(HIDDEN_UNITS) {}

  std::vector<float> linear;
  std::vector<float> hidden;  // a row for each feature
  std::vector<float> outputs;
};

// Sets `out[i][unit]` to the sum over `j` of `left(i, j) * right[j][unit]`. The values of `left`
// are `i_step` and `j_step` apart, so that it can be a matrix or its transpose.
VECTORISED void multiply(const float* left, Index i_count, Index i_step, Index j_count,
                         Index j_step, const float* right, float* out) {
  for (Index first = 0; first < i_count; first += TILE) {
    Index rows[TILE];
    for (Index n = 0; n < TILE; ++n) rows[n] = std::min(first + n, i_count - 1);
    Lanes sums[TILE][PARTS] = {};
    for (Index j = 0; j < j_count; ++j) {
      for (Index n = 0; n < TILE; ++n) {
        const float value = left[rows[n] * i_step + j * j_step];
        for (Index part = 0; part < PARTS; ++part) {
          sums[n][part] += value * lanes(right + j * HIDDEN_UNITS, part);
        }
      }
    }
    for (Index n = 0; n < TILE; ++n) {
      for (Index part = 0; part < PARTS; ++part) {
        lanes(out + rows[n] * HIDDEN_UNITS, part) = sums[n][part];
      }
    }
  }
}

// Adds up the gradients of cases, one case at a time.
class Gradients {
 public:
  Gradients(const Weights& network, Index candidates)
      : sums(network.linear.size()),
        network_(network),
        features_(network.linear.size()),
        candidates_(candidates),
        units_(candidates * HIDDEN_UNITS),
        scores_(candidates),
        errors_(candidates),
        by_hidden_(features_ * HIDDEN_UNITS) {}

  void add(const float* values, const bool* scopes, Index scope_count, Index target) {
    score(values);
    find_errors(scopes, scope_count, target);
    propagate(values);
  }

  Weights sums;

 private:
  VECTORISED void score(const float* values) {
    multiply(values, candidates_, features_, features_, 1, network_.hidden.data(), units_.data());
    const Lanes zero = {};
    for (Index n = 0; n < candidates_; ++n) {
      float* units = units_.data() + n * HIDDEN_UNITS;
      Lanes total = {};
      for (Index part = 0; part < PARTS; ++part) {
        lanes(units, part) = lanes(units, part) > zero ? lanes(units, part) : zero;
        total += lanes(units, part) * lanes(network_.outputs.data(), part);
      }
      scores_[n] = ((total[0] + total[4]) + (total[1] + total[5])) +
                   ((total[2] + total[6]) + (total[3] + total[7])) +
                   dot(values + n * features_, network_.linear.data(), features_);
    }
  }

  // A candidate's error is its probability, less one for the target, summed over the scopes.
  void find_errors(const bool* scopes, Index scope_count, Index target) {
    // Smaller odds would lead to subnormal numbers, with which arithmetic is slow.
    constexpr float LOWEST_EXPONENT = -50;
    const float highest = *std::max_element(scores_.begin(), scores_.end());
    for (float& score : scores_) score = std::exp(std::max(score - highest, LOWEST_EXPONENT));
    std::fill(errors_.begin(), errors_.end(), 0.0f);
    for (const bool* scope = scopes; scope_count--; scope += candidates_) {
      float total = 0;
      for (Index n = 0; n < candidates_; ++n) total += scope[n] * scores_[n];
      if (total == 0) continue;
      const float scale = 1 / total;
      for (Index n = 0; n < candidates_; ++n) errors_[n] += scope[n] * scores_[n] * scale;
      errors_[target] -= 1;
    }
  }

  VECTORISED void propagate(const float* values) {
    const Lanes zero = {};
    float* by_linear = sums.linear.data();
    for (Index n = 0; n < candidates_; ++n) {
      float* units = units_.data() + n * HIDDEN_UNITS;
      const float error = errors_[n];
      for (Index part = 0; part < PARTS; ++part) {
        lanes(sums.outputs.data(), part) += error * lanes(units, part);
        const Lanes passed = error * lanes(network_.outputs.data(), part);
        lanes(units, part) = lanes(units, part) > zero ? passed : zero;
      }
      for (Index f = 0; f < features_; ++f) by_linear[f] += error * values[n * features_ + f];
    }
    multiply(values, features_, 1, candidates_, features_, units_.data(), by_hidden_.data());
    for (size_t n = 0; n < by_hidden_.size(); ++n) sums.hidden[n] += by_hidden_[n];
  }

  const Weights& network_;
  Index features_, candidates_;
  std::vector<float> units_, scores_, errors_, by_hidden_;
};

py::tuple network_gradients(const Array<float>& values, const Array<bool>& scopes,
                            const Array<Row>& targets, const Array<Row>& batch,
                            const Array<float>& weights, const Array<float>& outputs) {
  require(values.ndim() == 3 && scopes.ndim() == 3 && weights.ndim() == 2, "A shape is wrong.");
  const Index cases = values.shape(0), candidates = values.shape(1), features = values.shape(2);
  const Index scope_count = scopes.shape(1), count = batch.size(), units = 1 + HIDDEN_UNITS;
  require(scopes.shape(0) == cases && scopes.shape(2) == candidates && targets.size() == count,
          "Each case needs scopes and a target.");
  require(weights.shape(0) == features && weights.shape(1) == units && outputs.size() == units,
          "The network has the wrong shape.");
  check_rows(batch, cases);
  check_rows(targets, candidates);

  Weights network(features);
  for (Index f = 0; f < features; ++f) {
    network.linear[f] = *weights.data(f);
    std::copy_n(weights.data(f) + 1, HIDDEN_UNITS, network.hidden.data() + f * HIDDEN_UNITS);
  }
  std::copy_n(outputs.data() + 1, HIDDEN_UNITS, network.outputs.data());
  Gradients gradients(network, candidates);
  {
    ReleaseGil released(true);
    for (Index n = 0; n < count; ++n) {
      const Index own = batch.data()[n];
      gradients.add(values.data() + own * candidates * features,
                    scopes.data() + own * scope_count * candidates, scope_count, targets.data()[n]);
    }
  }

  const auto write_means = [&](float first, const float* others, float* out) {
    out[0] = first / count;
    for (Index unit = 0; unit < HIDDEN_UNITS; ++unit) out[1 + unit] = others[unit] / count;
  };
  const Weights& sums = gradients.sums;
  Array<float> by_weight({features, units}), by_output(units);
  for (Index f = 0; f < features; ++f) {
    write_means(sums.linear[f], sums.hidden.data() + f * HIDDEN_UNITS, by_weight.mutable_data(f));
  }
  write_means(0, sums.outputs.data(), by_output.mutable_data());
  return py::make_tuple(by_weight, by_output);
}

// The regression ---------------------------------------------------------------------------------

// A listing's predictions of this many targets stay in registers.
constexpr Index TARGETS = 5 * LANES;

VECTORISED void add_normal_product(const Row* columns, const float* values, Index count,
                                   float weight, const float* matrix, float* out) {
  Lanes sums[TARGETS / LANES] = {};
  for (Index n = 0; n < count; ++n) {
    for (Index part = 0; part < TARGETS / LANES; ++part) {
      sums[part] += values[n] * lanes(matrix + columns[n] * TARGETS, part);
    }
    for (Index t = 0; t < TARGETS; t += 16) __builtin_prefetch(out + columns[n] * TARGETS + t);
  }
  for (Index n = 0; n < count; ++n) {
    const float scale = weight * values[n];
    float* row = out + columns[n] * TARGETS;
    for (Index part = 0; part < TARGETS / LANES; ++part) lanes(row, part) += scale * sums[part];
  }
}

Array<float> normal_product(const Array<int64_t>& offsets, const Array<Row>& columns,
                            const Array<float>& values, const Array<float>& weights,
                            const Array<float>& matrix) {
  const Index rows = weights.size();
  const int64_t* starts = offsets.data();
  require(matrix.ndim() == 2 && matrix.shape(1) == TARGETS, "The matrix has the wrong shape.");
  require(offsets.size() == rows + 1 && starts[0] == 0 && starts[rows] == columns.size() &&
              std::is_sorted(starts, starts + rows + 1) && values.size() == columns.size(),
          "The features are not a sparse matrix with a row for each weight.");
  Array<float> product({matrix.shape(0), TARGETS});
  float* out = product.mutable_data();
  {
    ReleaseGil released(true);
    check_rows(columns, matrix.shape(0));
    std::fill_n(out, matrix.size(), 0.0f);
    for (Index row = 0; row < rows; ++row) {
      add_normal_product(columns.data() + starts[row], values.data() + starts[row],
                         starts[row + 1] - starts[row], weights.data()[row], matrix.data(), out);
    }
  }
  return product;
}

}  // namespace

PYBIND11_MODULE(fitting, module) {
  module.attr("HIDDEN_UNITS") = HIDDEN_UNITS;
  module.attr("TARGETS") = TARGETS;
  module.def("network_gradients", &network_gradients);
  module.def("normal_product", &normal_product);
}
