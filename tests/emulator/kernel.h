#pragma once

#include "machine.h"

namespace emulator {

struct Grid {
  Triple blocks;
  Triple threads;
  Triple cluster{1, 1, 1};
  unsigned shared_bytes = 0;
};

class Kernel {
 public:
  /// Fails if the PTX has an instruction that is not emulated.
  explicit Kernel(std::string_view text);

  const Ptx& ptx() const { return ptx_; }
  /// Gives the number of instructions that its warps ran. Fails at the first fault, or when every
  /// thread waits and no further block has room. The parameters must be in their places.
  Word run(const Grid& grid, int multiprocessors, Allocations& allocations) const;

 private:
  friend class Launch;

  Ptx ptx_;
  std::vector<Instruction> instructions_;
};

}  // namespace emulator
