#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/memory.h"
#include "base/strided.h"
#include "cpu/onednn/kernels.h"
#include "ir/primitives/window.h"

namespace tenon::cpu {

struct PackedWeights::Entry {
  dnnl::memory::desc layout;
  std::shared_ptr<void> memory;
};

namespace {

using Layout = dnnl::memory::desc;
using Element = dnnl::memory::data_type;

const dnnl::engine& engine() {
  static const dnnl::engine& instance =
      *new dnnl::engine(dnnl::engine::kind::cpu, 0);  // Outlives static sessions.
  return instance;
}

/// Channels-last shapes. A product with weights is a 1x1 convolution of one row of pixels, which
/// oneDNN runs faster than its own matmul.
struct Convolution {
  Dims input, weights, output;
  Dims strides{1, 1}, gaps{0, 0}, before{0, 0}, after{0, 0};
  std::int64_t groups = 1;
  /// Of both operands. The sums are float32.
  Element element = Element::f32;
};

std::optional<Convolution> as_convolution(const StepContext& step) {
  const ir::Node& node = step.anchor();
  Convolution result{step.sizing.dims(node.inputs[0]), step.sizing.dims(node.inputs[1]),
                     step.sizing.dims(node.output())};
  if (node.op == ir::Op::matmul) {
    const passes::Strided a = step.view(0);
    const std::optional<passes::Strided> flat = passes::reshaped(a, {ir::product(a.shape)});
    if (!step.sizing.graph().is_constant(node.inputs[1]) || result.weights.size() != 2 || !flat ||
        flat->strides[0] != 1 || a.offset != 0)
      return std::nullopt;
    const std::int64_t rows = product(result.input) / result.input.back();
    return Convolution{{1, 1, rows, result.input.back()},
                       {result.weights[0], 1, 1, result.weights[1]},
                       {1, 1, rows, result.weights[0]}};
  }
  result.groups = node.attributes.integer("groups");
  result.strides = result.gaps = result.before = result.after = {};
  for (const ir::WindowAxis& axis : ir::window_axes(step.sizing.call(node))) {
    // oneDNN generates code for each position in the padding, which can take it minutes.
    constexpr std::int64_t most_padding = 2048;
    if (std::max(axis.before.number(), axis.after.number()) > most_padding) return std::nullopt;
    result.strides.push_back(axis.stride);
    result.gaps.push_back(axis.dilation - 1);
    result.before.push_back(axis.before.number());
    result.after.push_back(axis.after.number());
  }
  return result;
}

/// oneDNN lists channels second, wherever they lie. A filter's groups come before all.
Layout channels_last(Dims shape, Element element, std::int64_t groups = 1) {
  Dims strides = dense_strides(shape);
  for (Dims* list : {&shape, &strides})
    std::rotate(list->begin() + 1, list->end() - 1, list->end());
  if (groups > 1) {
    shape[0] /= groups;
    strides.insert(strides.begin(), strides[0] * shape[0]);
    shape.insert(shape.begin(), groups);
  }
  return {shape, element, strides};
}

dnnl::convolution_forward::primitive_desc describe(const Convolution& convolution,
                                                   const Layout& weights) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // So that any thread may run it.
  const Layout input = channels_last(convolution.input, convolution.element);
  const Layout output = channels_last(convolution.output, Element::f32);
  constexpr auto inference = dnnl::prop_kind::forward_inference;
  constexpr auto direct = dnnl::algorithm::convolution_direct;
#if DNNL_VERSION_MAJOR >= 3
  return {engine(),
          inference,
          direct,
          input,
          Layout(weights.get_dims(), convolution.element, dnnl::memory::format_tag::any),
          output,
          convolution.strides,
          convolution.gaps,
          convolution.before,
          convolution.after,
          attributes};
#else
  return {{inference, direct, input,
           Layout(weights.dims(), convolution.element, dnnl::memory::format_tag::any), output,
           convolution.strides, convolution.gaps, convolution.before, convolution.after},
          attributes,
          engine()};
#endif
}

/// If memory runs out while oneDNN makes a primitive, its cache keeps a key that points into the
/// description. That has to go before the description does.
template <class Primitive>
Primitive create(const typename Primitive::primitive_desc& description) {
  try {
    return Primitive(description);
  } catch (const std::bad_alloc&) {
    const int capacity = dnnl::get_primitive_cache_capacity();
    dnnl::set_primitive_cache_capacity(0);
    dnnl::set_primitive_cache_capacity(capacity);
    throw;
  }
}

void repack(const Layout& from_layout, void* from, const Layout& to_layout, void* to) {
  dnnl::memory source(from_layout, engine(), from);
  dnnl::memory target(to_layout, engine(), to);
  dnnl::stream stream(engine());
  create<dnnl::reorder>({source, target}).execute(stream, source, target);
  stream.wait();
}

std::shared_ptr<void> packed_constant(StepContext& step, ir::Value value, const Layout& plain,
                                      const Layout& wanted) {
  const std::lock_guard lock(step.weights.mutex);
  for (auto [entry, end] = step.weights.entries.equal_range(value.id); entry != end; ++entry) {
    if (entry->second->layout == wanted) return entry->second->memory;
  }
  std::shared_ptr<void> memory = allocate_host(wanted.get_size());
  repack(plain, step.sizing.type(value).value.value().data(), wanted, memory.get());
  step.weights.entries.emplace(
      value.id, std::make_shared<const PackedWeights::Entry>(PackedWeights::Entry{wanted, memory}));
  return memory;
}

Kernel convolution_kernel(StepContext& step, const Convolution& convolution, const Place& result) {
  const ir::Value filter = step.anchor().inputs[1];
  const Layout plain = channels_last(convolution.weights, convolution.element, convolution.groups);
  const auto description = describe(convolution, plain);
  const bool constant = step.sizing.graph().is_constant(filter);
  const std::shared_ptr<void> packed =
      constant ? packed_constant(step, filter, plain, description.weights_desc()) : nullptr;
  const Place repacked = step.scratch(constant ? 0 : description.weights_desc().get_size());
  const Place workspace = step.scratch(description.scratchpad_desc().get_size());
  return {std::string("oneDNN ") + description.impl_info_str(),
          [=, primitive = create<dnnl::convolution_forward>(description),
           input = step.place(step.group.views[0].base),
           weights = step.place(filter)](const Bindings& bindings) {
            try {
              if (!constant)
                repack(plain, weights.in<void>(bindings), description.weights_desc(),
                       repacked.in<void>(bindings));
              dnnl::stream stream(engine());
              primitive.execute(
                  stream,
                  {{DNNL_ARG_SRC, {description.src_desc(), engine(), input.in<void>(bindings)}},
                   {DNNL_ARG_WEIGHTS,
                    {description.weights_desc(), engine(),
                     constant ? packed.get() : repacked.in<void>(bindings)}},
                   {DNNL_ARG_DST, {description.dst_desc(), engine(), result.in<void>(bindings)}},
                   {DNNL_ARG_SCRATCHPAD,
                    {description.scratchpad_desc(), engine(), workspace.in<void>(bindings)}}});
              stream.wait();
            } catch (const dnnl::error& error) {
              fail("oneDNN failed: {}", error.what());
            }
          }};
}

}  // namespace

bool uses_vnni() {
  const auto has =
      [found = static_cast<unsigned>(dnnl::get_effective_cpu_isa())](dnnl::cpu_isa wanted) {
        return (found & static_cast<unsigned>(wanted)) == static_cast<unsigned>(wanted);
      };
  return has(dnnl::cpu_isa::avx512_core_vnni) || has(dnnl::cpu_isa::avx2_vnni);
}

std::optional<Kernel> weighted_kernel(StepContext& step, const Place& result) {
  std::optional<Convolution> convolution = as_convolution(step);
  if (convolution && step.sizing.type(step.anchor().inputs[0]).dtype == DType::int8)
    convolution->element = Element::s8;
  try {
    if (convolution) return convolution_kernel(step, *convolution, result);
  } catch (const dnnl::error& error) {
    require(error.status == dnnl_unimplemented || error.status == dnnl_invalid_arguments,
            "oneDNN failed: {}", error.what());
  }
  return std::nullopt;
}

}  // namespace tenon::cpu
