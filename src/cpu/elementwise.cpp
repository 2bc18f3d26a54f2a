// Runs a chain of elementwise nodes one tile at a time, so that what lies between them stays in
// cache.
#include <omp.h>

#include <algorithm>
#include <array>

#include "base/elements.h"
#include "base/strided.h"
#include "cpu/kernels.h"
#include "cpu/vector_math.h"
#include "ir/quantized.h"

namespace tenon::cpu {
namespace {

constexpr std::int64_t tile = 1024;

/// Reads an operand as if it were broadcast to the shape of the node that uses it.
class Load {
 public:
  Load(Place place, const ir::Type& operand, const Dims& shape)
      : place_(std::move(place)), dtype_(operand.dtype) {
    const Dims strides = broadcast_strides(operand.dims(), shape.size());
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      if (!axes_.empty() && strides[axis] == axes_.back().stride * axes_.back().size)
        axes_.back().size *= shape[axis];
      else
        axes_.push_back({shape[axis], strides[axis]});
    }
    if (axes_.empty()) axes_.push_back({1, 1});
  }

  /// The elements from position `start` on: where they are if possible, or else in `buffer`.
  const float* read(const Bindings& bindings, std::int64_t start, std::int64_t count,
                    float* buffer) const {
    const Axis& inner = axes_.front();
    if (axes_.size() == 1 && inner.stride == 1 && dtype_ == DType::float32)
      return place_.in<float>(bindings) + start;
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t run = std::min(count - done, inner.size - (start + done) % inner.size);
      convert(place_.in<char>(bindings) + offset_of(start + done) * size_of(dtype_), dtype_,
              buffer + done, DType::float32, inner.stride == 0 ? 1 : run);
      if (inner.stride == 0) std::fill_n(buffer + done, run, buffer[done]);
      done += run;
    }
    return buffer;
  }

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t stride;
  };

  std::int64_t offset_of(std::int64_t position) const {
    std::int64_t offset = 0;
    for (const Axis& axis : axes_) {
      offset += position % axis.size * axis.stride;
      position /= axis.size;
    }
    return offset;
  }

  Place place_;
  DType dtype_;
  /// Innermost first.
  std::vector<Axis> axes_;
};

/// Instruction i writes register i.
struct Instruction {
  std::optional<Load> load;
  ir::Op op = ir::Op::cast;
  DType dtype = DType::float32;
  std::array<std::size_t, 3> operands = {};
};

std::vector<Instruction> assemble(const StepContext& step, const Place& anchored) {
  std::vector<Instruction> program;
  std::map<std::uint32_t, std::size_t> registers;
  for (const ir::Node* node : step.group.nodes) {
    const ir::Type& result = step.sizing.type(node->output());
    Instruction instruction{{}, node->op, result.dtype};
    if (node == step.group.anchor) instruction.load.emplace(anchored, result, result.dims());
    const std::size_t operands = node == step.group.anchor     ? 0
                                 : node->op == ir::Op::reshape ? 1
                                                               : node->inputs.size();
    for (std::size_t i = 0; i < operands; ++i) {
      const ir::Value input = node->inputs[i];
      if (!registers.contains(input.id))
        program.push_back(
            {Load(step.place(input), step.sizing.type(input),
                  node->op == ir::Op::reshape ? step.sizing.dims(input) : result.dims())});
      std::fill(instruction.operands.begin() + i, instruction.operands.end(),
                registers.contains(input.id) ? registers[input.id] : program.size() - 1);
    }
    registers[node->output().id] = program.size();
    program.push_back(std::move(instruction));
  }
  return program;
}

const float* execute(const Instruction& instruction, const float* const* registers,
                     std::int64_t count, float* buffer) {
  const auto [a, b, c] = instruction.operands;
  if (instruction.op == ir::Op::reshape) return registers[a];
  if (instruction.op != ir::Op::cast) {
    apply_to_run(instruction.op, registers[a], registers[b], registers[c], buffer, count);
    return buffer;
  }
  std::array<float, tile> rounded;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  if (ir::is_quantized_type(instruction.dtype))
    ir::quantize(registers[a], 1, rounded.data(), instruction.dtype, count);
  else
    convert(registers[a], DType::float32, rounded.data(), instruction.dtype, count);
  convert(rounded.data(), instruction.dtype, buffer, DType::float32, count);
  return buffer;
}

}  // namespace

bool is_tileable(const ir::Graph& graph, const ir::Node& node) {
  const auto fits_float = [&](ir::Value value) {
    return graph.dtype(value) == DType::float32 || is_half(graph.dtype(value)) ||
           graph.dtype(value) == DType::boolean;
  };
  const bool dequantizes = node.op == ir::Op::cast && fits_float(node.output()) &&
                           ir::is_quantized_type(graph.dtype(node.inputs[0]));
  return node.op == ir::Op::reshape || dequantizes || ir::is_quantizing(node) ||
         (is_elementwise(node.op) && node.op != ir::Op::bitcast && fits_float(node.output()) &&
          std::ranges::all_of(node.inputs, fits_float));
}

Kernel elementwise_kernel(const StepContext& step, const Place& anchored) {
  const ir::Value output = step.group.output();
  return {"tiles", [program = assemble(step, anchored), result = step.place(output),
                    dtype = step.sizing.type(output).dtype,
                    total = step.sizing.count(output)](const Bindings& bindings) {
            const int threads = total < parallel_elements ? 1 : omp_get_max_threads();
            const std::int64_t width = std::min(tile, total);
            // Allocated out here, because an exception must not leave a parallel region.
            std::vector<float> buffers(threads * program.size() * width);
            std::vector<const float*> all_registers(threads * (program.size() + 8));
#pragma omp parallel for num_threads(threads)
            for (std::int64_t start = 0; start < total; start += tile) {
              const std::int64_t count = std::min(tile, total - start);
              const float** registers = &all_registers[omp_get_thread_num() * (program.size() + 8)];
              for (std::size_t i = 0; i < program.size(); ++i) {
                float* buffer = &buffers[(omp_get_thread_num() * program.size() + i) * width];
                const std::optional<Load>& load = program[i].load;
                registers[i] = load ? load->read(bindings, start, count, buffer)
                                    : execute(program[i], registers, count, buffer);
              }
              convert(registers[program.size() - 1], DType::float32,
                      result.in<char>(bindings) + start * size_of(dtype), dtype, count);
            }
          }};
}

}  // namespace tenon::cpu
