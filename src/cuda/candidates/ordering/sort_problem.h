// What sorting and selection share. kernels/ordering/entries.cuh has the terms.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>

#include "cuda/candidates/ordering/launches.h"

namespace tenon::cuda {

/// The row that a launch chooses among, as `Row` in entries.cuh reads it.
struct ChosenRow {
  enum Source { input, entries, groups };

  Source source;
  std::int64_t length;
  Word given = {};
  int group_shift = 0;
  /// Where its best entries are passed on, unless they are the result.
  std::optional<Word> passed = {};
};

struct SortProblem {
  static constexpr int most_threads = 1024;
  static constexpr std::int64_t largest_group = 512;

  explicit SortProblem(StepContext& context);

  StepContext& step;
  const ir::Node& node = step.anchor();
  std::int64_t length = step.sizing.dims(node.inputs[0]).back();
  std::int64_t rows = step.sizing.count(node.inputs[0]) / length;
  /// How many of each row's positions are wanted.
  std::int64_t kept = step.sizing.dims(node.output()).back();
  int key_bytes = std::max(step.element_bytes(), 4);
  /// Of a position, which may lie in the padding of a group.
  int position_bits = bits_for(length + largest_group);
  int entry_bytes = step.element_bytes() <= 2 && position_bits <= 16 ? 4 : 2 * key_bytes;

  /// The bits that the numbers below `count` need.
  static int bits_for(std::int64_t count) {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
  }

  /// How many entries a block can sort.
  int room() const { return (32 << 10) / entry_bytes; }
  int vector_width() const;
  /// Whether the GPU can compare all pairs in rows of that length in the time of a few launches.
  bool counting_pays(std::int64_t count) const;

  /// A kernel that does not read the input. The graph's other sorts can share it.
  Launch launch_on_keys(const KernelWriter::Entry& entry, const std::vector<Word>& words,
                        const LaunchShape& shape) const;
  Launch launch(const KernelWriter::Entry& entry, const std::vector<Word>& words,
                const LaunchShape& shape, int width = 1,
                ChosenRow::Source source = ChosenRow::input) const;
  /// The kernel's own words come after the row's.
  Launch launch(const KernelWriter::Entry& entry, const ChosenRow& row, std::vector<Word> words,
                const LaunchShape& shape, int width) const;
  Launch counting_launch(const ChosenRow& row) const;

 private:
  void describe_keys(KernelWriter& writer) const;
};

}  // namespace tenon::cuda
