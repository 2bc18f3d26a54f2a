// A PTX module, read into a form in which every operand is a register.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <list>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace emulator {

using Word = std::uint64_t;

/// Where a generic address of shared or local memory starts. All others are the host's own.
constexpr Word shared_window = Word{0x7E} << 56;
constexpr Word local_window = Word{0x7F} << 56;
/// The hardware keeps this much shared memory for itself.
constexpr Word first_shared_address = 1024;
constexpr std::size_t most_parameter_bytes = 4096;

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  throw std::runtime_error(fmt::format(text, std::forward<Arguments>(arguments)...));
}

/// One register, or those of a vector, a pair `d|p` or an address with coordinates.
struct Operand {
  std::vector<int> registers;
  std::int64_t offset = 0;
  bool is_negated = false;
  bool is_vector = false;
};

struct Statement {
  /// "ld", "global", "v4", "f32".
  std::vector<std::string> opcode;
  std::vector<Operand> operands;
  Operand guard;
  std::string text;

  bool has(std::string_view modifier) const;
  /// The modifiers that name types, in their order.
  std::vector<std::string> types() const;
  int reg(std::size_t operand) const { return operands.at(operand).registers.at(0); }
};

/// One kernel with the functions that it calls. Those cannot be recursive, since their registers
/// and parameters have fixed places.
struct Ptx {
  struct Parameter {
    char* place;
    std::size_t bytes;
  };

  std::vector<Statement> statements;
  std::size_t entry = 0;
  int registers = 0;
  /// The registers that stand for numbers, labels and the addresses of variables.
  std::map<Word, int> constants;
  /// Those that stand for %tid.x and its like.
  std::map<std::string, int> special;
  std::vector<Parameter> parameters;
  /// The kernel's parameters, and its global and constant variables.
  std::list<std::vector<char>> memory;
  Word dynamic_shared_address = first_shared_address;
  Word local_bytes = 0;
  Word most_threads = 1024;
};

/// The text must have one kernel.
Ptx read_ptx(std::string_view text);
std::string with_one_kernel(std::string text, const std::string& name);

}  // namespace emulator
