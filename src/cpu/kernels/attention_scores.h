// What lies between attention's two products.
#pragma once

#include <vector>

#include "cpu/step.h"
#include "ir/primitives/attention.h"

namespace tenon::cpu {

class AttentionScores {
 public:
  struct Row {
    std::int64_t batch, head, query;
  };

  AttentionScores(StepContext& step, int threads);

  ir::KeyWindow window(const Bindings& bindings, std::int64_t batch) const;
  /// Copies a query, with the part of the scale that comes before the product.
  void scale_query(const float* query, std::int64_t features, float* out) const;
  bool scales_queries() const { return query_scale_ != 1; }

  /// Turns a row's products with the keys from `first` to `end` into weights. Those keys include
  /// all that it sees, and products[0] is that of key 0.
  void weigh(const Bindings& bindings, int thread, const Row& row, const ir::KeyWindow& window,
             std::int64_t first, std::int64_t end, float* products) const;

 private:
  /// An operand that broadcasts to the scores.
  struct Mask {
    Place place;
    bool is_bool;
    std::int64_t offset;
    Dims strides;
    PerThread<float> spare;

    /// As floats, which last until the thread asks for others.
    const float* run(const Bindings& bindings, int thread, const Row& row, std::int64_t first,
                     std::int64_t count) const;
  };

  /// The lengths or the starts.
  struct List {
    Place place;
    bool is_wide;
    std::int64_t offset, stride;
  };

  static std::optional<List> list_of(const StepContext& step, std::optional<std::size_t> operand);
  /// Applies the masks that replace scores, and gives what is still to be added, or null.
  const float* addends(const Bindings& bindings, int thread, const Row& row, std::int64_t first,
                       std::int64_t count, float* products) const;

  ir::AttentionForm form_;
  std::int64_t queries_, keys_;
  float query_scale_, scale_;
  std::optional<List> lengths_, starts_;
  std::vector<Mask> masks_;
  PerThread<float> chosen_;
};

}  // namespace tenon::cpu
