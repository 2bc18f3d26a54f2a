#pragma once

#include <fmt/core.h>

#include <map>
#include <string>
#include <vector>

#include "cuda/step_context.h"

namespace tenon::cuda {

/// The C++ type in which kernels store `dtype`, and the one in which they compute with it.
std::string storage_type(DType dtype);
std::string register_type(DType dtype);
/// An exact expression for a tensor's first element.
std::string literal(const Tensor& tensor);

/// Collects the source of one kernel: the members of its `struct Problem`, which a template from
/// cuda/kernels is instantiated with, and its arguments. Nothing that a user wrote goes into it.
class KernelWriter {
 public:
  explicit KernelWriter(const StepContext& step) : whole_(step) {}

  const StepContext& step() const { return part_ ? whole_.parts[*part_] : whole_; }
  const ir::Graph& graph() const { return whole_.graph(); }

  /// For the length of `write`, the step is that part of a joint; or the whole, if none is named.
  void in_part(std::optional<std::size_t> part, const std::function<void()>& write);

  // Expressions for arguments. They may be used in any member that has a parameter `p`.
  std::string pointer(ir::Value value);
  std::string pointer(const std::string& type, Argument argument);
  /// A literal if `symbolic` is a number, so that the compiler can fold it; otherwise an argument.
  std::string size(const std::optional<ir::Size>& symbolic,
                   std::function<ir::Size(const StepContext&)> actual);
  /// From now on, sizes that follow from this symbol and others like it are literals too. The
  /// kernel then serves only their present values, which its variant's name must tell.
  void fix(ir::Size::SymbolId symbol) { fixed_.push_back(symbol); }
  /// A constant of one element. It is a literal, but for the scales of a step that quantizes: as
  /// arguments, those let a network's layers share their kernels.
  std::string scalar(ir::Value constant);
  std::string dim(ir::Value value, std::int64_t axis);
  /// The product of a value's sizes from axis `first` up to `end`.
  std::string dims(ir::Value value, std::int64_t first, std::int64_t end);
  std::string fault(const ir::Node& node, std::string_view what);

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  /// A member that returns `expression`, and takes `p` and then `parameters`.
  void member(std::string_view type, std::string_view name, std::string_view expression,
              std::string_view parameters = {});
  /// Starts such a member with statements; close() ends it.
  void open_member(std::string_view type, std::string_view name, std::string_view parameters);
  /// Starts a block. What is remembered inside it is forgotten when it closes.
  void open(std::string_view head);
  void close();

  std::string new_name();
  /// A name for an index expression, declared once in each block.
  std::string let(const std::string& expression);
  const std::string* recall(const std::string& key) const;
  void remember(const std::string& key, const std::string& name) { scopes_.back()[key] = name; }

  struct Entry {
    /// The header in cuda/kernels, and the function template in it.
    std::string header;
    std::string function;
    /// Template arguments after the problem.
    std::vector<std::int64_t> settings;
    int threads;
    int blocks_per_sm = 1;
    int tma_descriptors = 0;
  };

  Kernel finish(const Entry& entry);

  /// Whether the compiler may load scales and biases early and share them among rows. That pays
  /// unless it makes the kernel spill.
  bool has_spare_registers = false;

 private:
  std::string word(Argument argument);

  const StepContext& whole_;
  std::optional<std::size_t> part_;
  std::string text_;
  std::vector<Argument> arguments_;
  std::map<std::uint32_t, std::string> pointers_, scalars_;
  std::vector<std::pair<ir::Size, std::string>> sizes_;
  std::vector<std::map<std::string, std::string>> scopes_;
  std::vector<ir::Size::SymbolId> fixed_;
  int names_ = 0;
};

}  // namespace tenon::cuda
