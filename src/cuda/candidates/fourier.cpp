#include "ir/primitives/signal/fourier.h"

#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/codegen/emitter.h"

namespace tenon::cuda {
namespace {

/// As in kernels/fourier.cuh.
struct FourierPass {
  std::int64_t length, done, radix = 1, together = 1, factors = 0;
};

/// Eights, then fours, and then primes. A two is left over only where it is the only one.
Dims gpu_radices(const ir::FourierPlan& plan) {
  Dims radices;
  for (int twos = std::countr_zero(plan.roots.size()); twos > 0;) {
    const int taken = twos == 4 ? 2 : std::min(twos, 3);
    radices.push_back(1 << taken);
    twos -= taken;
  }
  for (const std::int64_t radix : plan.radices) {
    if (radix % 2 == 1) radices.push_back(radix);
  }
  return radices;
}

/// The complex numbers that a block holds. It needs two arrays of them, with gaps.
std::int64_t fourier_capacity(const StepContext& step) {
  return ((step.gpu().shared_bytes_per_block >= 96 << 10 ? 16 : 8) << 10) / step.element_bytes();
}

/// A block holds `capacity` numbers. A long transform takes several passes, whose blocks each do
/// at least 8 small ones, so that they read and write whole sectors.
std::vector<FourierPass> passes_of(const ir::FourierPlan& plan, std::int64_t capacity) {
  const std::int64_t length = std::ssize(plan.roots);
  const std::int64_t largest = length <= capacity ? capacity : capacity / 8;
  std::vector<FourierPass> passes{{length, 1}};
  int stage = 0;
  for (const std::int64_t factor : gpu_radices(plan)) {
    if (passes.back().radix * factor > largest) {
      passes.push_back({length, passes.back().done * passes.back().radix});
      stage = 0;
    }
    passes.back().radix *= factor;
    passes.back().factors |= factor << 8 * stage++;
  }
  for (FourierPass& pass : passes)
    pass.together =
        std::max<std::int64_t>((length <= capacity ? capacity / 2 : capacity) / pass.radix, 1);
  return passes;
}

/// A real frame that takes one pass is transformed as half as many complex numbers.
ir::FourierPlan plan_for(const ir::FourierSize& size, std::int64_t capacity) {
  if (size.parts == 1 && size.length % 2 == 0 && size.length <= 2 * capacity) {
    ir::FourierPlan half(size.length / 2);
    if (half.chirp.empty()) return half;
  }
  return ir::FourierPlan(size.length);
}

/// What a pass reads or writes: the step's own tensor, another pass's, or that between the two
/// transforms of a convolution.
enum class Side { outer, inner, convolved };

class FourierWriter {
 public:
  explicit FourierWriter(StepContext& step)
      : step_(step),
        node_(step.anchor()),
        size_(step.sizing.call(node_)),
        capacity_(fourier_capacity(step)),
        plan_(plan_for(size_, capacity_)),
        roots_(table(plan_.roots)),
        chirp_(table(plan_.chirp)),
        response_(table(reads_pairs() ? ir::FourierPlan(size_.length).roots : plan_.response)) {}

  Launches launches() {
    const std::int64_t number_bytes = 2 * std::int64_t{step_.element_bytes()};
    const std::vector<FourierPass> passes = passes_of(plan_, capacity_);
    const std::size_t count = passes.size() * (plan_.chirp.empty() ? 1 : 2);
    std::vector<Word> buffers;
    while (buffers.size() < std::min<std::size_t>(count - 1, 2))
      buffers.push_back(step_.scratch(
          product(Dims{size_.rows, size_.frames, std::ssize(plan_.roots), number_bytes})));
    Launches all;
    for (std::size_t i = 0; i < count; ++i) {
      const bool is_first = i == 0, is_last = i + 1 == count;
      const Side inner = i + 1 == passes.size() ? Side::convolved : Side::inner;
      all.push_back(launch(passes[i % passes.size()], is_first, is_last ? Side::outer : inner,
                           is_first ? Word() : buffers[(i - 1) % 2],
                           is_last ? step_.address(node_.output()) : buffers[i % 2]));
    }
    return all;
  }

 private:
  Word table(const std::vector<ir::Complex>& numbers) {
    if (numbers.empty()) return {};
    const Tensor made(step_.element(), {std::ssize(numbers), 2});
    convert(numbers.data(), DType::float64, made.data(), made.dtype(), made.size());
    return step_.upload(made);
  }

  Launch launch(const FourierPass& pass, bool is_first, Side written, Word from, Word to) {
    constexpr int per_thread = 8;
    const std::int64_t frames = size_.rows * size_.frames;
    const std::int64_t numbers = pass.together * pass.radix;
    const LaunchShape shape{{ceil_divide(frames * (pass.length / pass.radix), pass.together), 1},
                            {static_cast<int>(32 * ceil_divide(numbers, 32 * per_thread)), 1},
                            static_cast<int>(4 * (numbers + numbers / 16) * step_.element_bytes())};
    const Word window = node_.inputs.size() > 3 ? step_.address(node_.inputs[3]) : Word();
    std::vector<Word> words{from, to, roots_, chirp_, response_, window};
    for (const std::int64_t number : {frames, size_.hop, size_.length, pass.length, pass.done,
                                      pass.radix, pass.together, pass.factors})
      words.push_back(Word::number(number));
    // A static length has kernels of its own, whose divisions are by constants.
    const bool is_static = step_.graph().is_constant(node_.inputs[1]);
    const std::string variant =
        fmt::format("fourier {} {} {} {} {}", is_static ? pass.done : 0, is_first,
                    static_cast<int>(written), is_convolved(), reads_pairs());
    const auto generate = [&] {
      KernelWriter writer(step_);
      for (std::size_t i = 0; i < words.size(); ++i)
        writer.pointer("void", [](StepContext&) { return Word(); });
      write_members(writer, is_static ? std::optional(pass) : std::nullopt);
      write_read(writer, is_first);
      write_write(writer, written);
      return writer.finish(
          {"fourier.cuh", "fourier", {}, static_cast<int>(capacity_ / per_thread), 2});
    };
    Launch made = step_.launch(variant, generate, shape);
    std::ranges::copy(words, made.words.begin());
    return made;
  }

  bool reads_pairs() const { return std::ssize(plan_.roots) < size_.length; }
  bool is_convolved() const { return !plan_.chirp.empty(); }

  void write_members(KernelWriter& writer, const std::optional<FourierPass>& pass) const {
    writer.line("using Element = {};", storage_type(step_.element()));
    writer.line("using Number = Complex<Element>;");
    writer.line("static constexpr bool reads_pairs = {};", reads_pairs());
    int word = 0;
    for (const char* name : {"source", "target", "roots", "chirp", "response"})
      writer.member("Number*", name, fmt::format("global<Number>(p.word[{}])", word++));
    writer.member("Element*", "window", fmt::format("global<Element>(p.word[{}])", word++));
    for (const char* name : {"frames", "hop"})
      writer.member("Index", name, fmt::format("p.word[{}]", word++));
    writer.member("int", "length", pass ? std::to_string(size_.length) : "p.word[8]");
    writer.member("Index", "row_frames", writer.dim(node_.output(), 1));
    writer.member("Index", "samples", writer.dim(node_.inputs[0], 1));
    writer.member("int", "bins", writer.dim(node_.output(), 2));
    writer.line("static constexpr uint64 known_factors = {};", pass ? pass->factors : 0);
    writer.member("FourierPass", "pass",
                  pass ? fmt::format("{{{}, {}, {}, {}, known_factors}}", pass->length, pass->done,
                                     pass->radix, pass->together)
                       : "{int(p.word[9]), int(p.word[10]), int(p.word[11]), int(p.word[12]), "
                         "p.word[13]}");
  }

  /// The signal is computed as it is read, if it is the group's prologue. The inverse is the
  /// conjugate of the conjugate's transform.
  void write_read(KernelWriter& writer, bool is_first) const {
    constexpr std::string_view parameters = "Index frame, int at";
    if (!is_first) {
      return writer.member("Number", "read", "source(p)[int64(frame) * pass(p).length + at]",
                           parameters);
    }
    writer.open_member("Number", "given", parameters);
    writer.line("const bool exists = inside(at, least(Index(length(p)), samples(p)));");
    writer.line("at = exists ? at : 0;");
    writer.line("const Index row = over(frame, row_frames(p));");
    writer.line("const Index sample = (frame - row * row_frames(p)) * hop(p) + at;");
    writer.line("Number value;");
    // An empty signal has nothing that could be read in place of the padding.
    writer.open("if (samples(p) > 0)");
    const int parts = static_cast<int>(size_.parts);
    const std::string lanes =
        Emitter(writer).emit(node_.inputs[0], {{"row", "sample", "0"}, parts, parts == 2 ? 2 : -1});
    writer.line("value = {{{}[0], {}}};", lanes, parts == 2 ? lanes + "[1]" : "0");
    writer.close();
    if (node_.inputs.size() > 3) writer.line("value = value * window(p)[at];");
    if (node_.attributes.flag("inverse")) writer.line("value = value.conjugate();");
    if (is_convolved()) writer.line("value = value * chirp(p)[at];");
    writer.line("return value.or_else(exists, {{}});");
    writer.close();
    writer.member("Number", "read",
                  reads_pairs() ? "{given(p, frame, 2 * at).real, given(p, frame, 2 * at + 1).real}"
                                : "given(p, frame, at)",
                  parameters);
  }

  void write_write(KernelWriter& writer, Side side) const {
    writer.open_member("void", "write", "Index frame, int at, Number value");
    if (side == Side::convolved) writer.line("value = (value * response(p)[at]).conjugate();");
    if (side != Side::outer) {
      writer.line("target(p)[int64(frame) * pass(p).length + at] = value;");
      return writer.close();
    }
    writer.line("if (at >= bins(p)) return;");
    if (is_convolved()) writer.line("value = value.conjugate() * chirp(p)[at];");
    if (node_.attributes.flag("inverse"))
      writer.line("value = value.conjugate() * (1 / Element(length(p)));");
    writer.line("target(p)[frame * bins(p) + at] = value;");
    writer.close();
  }

  StepContext& step_;
  const ir::Node& node_;
  ir::FourierSize size_;
  std::int64_t capacity_;
  ir::FourierPlan plan_;
  Word roots_, chirp_, response_;
};

struct Fourier {
  static std::string name() { return "fourier"; }
};

Offers<Fourier> list_fourier(const StepContext& step) {
  return Offers<Fourier>(step.anchor().op == ir::Op::fourier ? 1 : 0);
}

Launches build_fourier(StepContext& step, const Fourier& /*settings*/) {
  return FourierWriter(step).launches();
}

}  // namespace

extern const Family fourier_family{
    .takes = StepKind::standalone,
    .list = listed_by<list_fourier>,
    .build = built_by<build_fourier>,
    .is_exclusive = true,
};

}  // namespace tenon::cuda
