// Plugins of each generation whose enqueue is host code. All have the field "fault".
#include <NvInferRuntime.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

using namespace nvinfer1;

namespace {

int64_t volume(Dims const& dims) {
  int64_t count = 1;
  for (int axis = 0; axis < dims.nbDims; ++axis) count *= dims.d[axis];
  return count;
}

struct State {
  char fault[32] = {};
  int32_t times = 2;
  /// The elements for which it was configured.
  int64_t count = 0;

  bool is(char const* name) const { return std::strcmp(fault, name) == 0; }
};

State state_from(PluginFieldCollection const& fields) {
  State state;
  for (int i = 0; i < fields.nbFields; ++i) {
    PluginField const& field = fields.fields[i];
    std::string const name = field.name;
    if (name == "fault" && field.type == PluginFieldType::kCHAR)
      std::memcpy(state.fault, field.data, field.length);
    else if (name == "times" && field.type == PluginFieldType::kINT32)
      state.times = *static_cast<int32_t const*>(field.data);
    else if (name == "dims" && field.type == PluginFieldType::kDIMS)
      state.times = static_cast<int32_t>(volume(*static_cast<Dims const*>(field.data)));
    else
      throw std::invalid_argument("unexpected field " + name);
  }
  return state;
}

PluginFieldCollection const* field_names() {
  static PluginField const fields[] = {{"fault", nullptr, PluginFieldType::kCHAR, 0},
                                       {"times", nullptr, PluginFieldType::kINT32, 1},
                                       {"dims", nullptr, PluginFieldType::kDIMS, 1}};
  static PluginFieldCollection const names{3, fields};
  return &names;
}

/// Repeats each element along the last axis. As real plugins do, it sizes a buffer in initialize by
/// what it was configured for, and relies on that from then on.
template <class Self, class Base>
struct Repeat : Base {
  char const* getPluginType() const override { return Self::name(); }
  char const* getPluginVersion() const override { return "1"; }
  char const* getPluginNamespace() const override { return nullptr; }
  void setPluginNamespace(char const*) override {}
  int32_t getNbOutputs() const override { return state.is("outputs") ? -1 : 1; }
  size_t getSerializationSize() const override { return state.is("size") ? 4 : sizeof state; }
  void serialize(void* to) const override { std::memcpy(to, &state, sizeof state); }
  Base* clone() const override { return new Self(static_cast<Self const&>(*this)); }
  void destroy() override { delete this; }

  int32_t initialize() override {
    if (buffer != nullptr || state.is("initialize")) return 5;
    buffer = new float[state.count];
    return 0;
  }
  void terminate() override {
    delete[] buffer;
    buffer = nullptr;
  }

  int32_t repeat(int64_t count, void const* x, void* y) {
    if (state.is("throws")) throw std::runtime_error("it is broken");
    if (state.is("enqueue") || buffer == nullptr || count > state.count) return 7;
    if (state.is("idle")) return 0;
    std::memcpy(buffer, x, count * sizeof(float));
    for (int64_t i = 0; i < count * state.times; ++i)
      static_cast<float*>(y)[i] = buffer[i / state.times];
    return 0;
  }

  bool takes(DataType type, TensorFormat format) const {
    return type == DataType::kFLOAT &&
           format == (state.is("format") ? TensorFormat::kCHW32 : TensorFormat::kLINEAR);
  }

  State state;
  float* buffer = nullptr;
};

template <class Self, class Base>
struct Batched : Repeat<Self, Base> {
  Dims getOutputDimensions(int32_t, Dims const* inputs, int32_t) override {
    Dims dims = inputs[0];
    dims.d[dims.nbDims - 1] *= this->state.times;
    if (this->state.is("rank")) dims.nbDims = 77;
    return dims;
  }
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  int32_t enqueue(int32_t batch, void const* const* in, void* const* out, void*,
                  cudaStream_t) override {
    int64_t const count = this->state.count;
    for (int32_t i = 0; i < batch; ++i) {
      if (int32_t const status =
              this->repeat(count, static_cast<float const*>(in[0]) + i * count,
                           static_cast<float*>(out[0]) + i * count * this->state.times))
        return status;
    }
    return 0;
  }
};

struct Plain : Batched<Plain, IPluginV2> {
  static char const* name() { return "RepeatV2"; }
  bool supportsFormat(DataType type, PluginFormat format) const override {
    return takes(type, format);
  }
  void configureWithFormat(Dims const* in, int32_t, Dims const*, int32_t, DataType, PluginFormat,
                           int32_t) override {
    state.count = volume(in[0]);
  }
};

struct Extended : Batched<Extended, IPluginV2Ext> {
  static char const* name() { return "RepeatExt"; }
  DataType getOutputDataType(int32_t, DataType const* in, int32_t) const override { return in[0]; }
  bool supportsFormat(DataType type, PluginFormat format) const override {
    return takes(type, format);
  }
  void configurePlugin(Dims const* in, int32_t, Dims const*, int32_t, DataType const*,
                       DataType const*, bool const*, bool const*, PluginFormat, int32_t) override {
    state.count = volume(in[0]);
  }
};

struct Mixed : Batched<Mixed, IPluginV2IOExt> {
  static char const* name() { return "RepeatIOExt"; }
  DataType getOutputDataType(int32_t, DataType const* in, int32_t) const override { return in[0]; }
  bool supportsFormatCombination(int32_t at, PluginTensorDesc const* all, int32_t,
                                 int32_t) const override {
    return takes(all[at].type, all[at].format);
  }
  void configurePlugin(PluginTensorDesc const* in, int32_t, PluginTensorDesc const*,
                       int32_t) override {
    state.count = volume(in[0].dims);
  }
};

struct Dynamic : Repeat<Dynamic, IPluginV2DynamicExt> {
  static char const* name() { return "RepeatDynamic"; }
  DataType getOutputDataType(int32_t, DataType const* in, int32_t) const override { return in[0]; }

  /// Takes the long way, through every operation, to the last size times `times`.
  DimsExprs getOutputDimensions(int32_t, DimsExprs const* in, int32_t, IExprBuilder& b) override {
    using Op = DimensionOperation;
    DimsExprs out = in[0];
    IDimensionExpr const& n = *out.d[out.nbDims - 1];
    IDimensionExpr const& two = *b.constant(2);
    IDimensionExpr const& more = *b.operation(Op::kSUM, n, *b.constant(1));
    IDimensionExpr const& same = *b.operation(Op::kSUM, *b.operation(Op::kFLOOR_DIV, n, two),
                                              *b.operation(Op::kCEIL_DIV, n, two));
    IDimensionExpr const& one = *b.operation(Op::kMIN, *b.operation(Op::kLESS, same, more),
                                             *b.operation(Op::kEQUAL, same, n));
    IDimensionExpr const& again = *b.operation(Op::kSUB, *b.operation(Op::kMAX, same, more), one);
    out.d[out.nbDims - 1] = b.operation(Op::kPROD, again, *b.constant(state.times));
    if (state.is("null")) out.d[0] = nullptr;
    if (state.is("zero")) out.d[0] = b.operation(Op::kFLOOR_DIV, n, *b.constant(0));
    return out;
  }

  bool supportsFormatCombination(int32_t at, PluginTensorDesc const* all, int32_t,
                                 int32_t) override {
    return takes(all[at].type, all[at].format);
  }
  void configurePlugin(DynamicPluginTensorDesc const* in, int32_t, DynamicPluginTensorDesc const*,
                       int32_t) override {
    if (buffer == nullptr) state.count = volume(in[0].max);
  }
  size_t getWorkspaceSize(PluginTensorDesc const*, int32_t, PluginTensorDesc const*,
                          int32_t) const override {
    return state.is("workspace") ? -1 : 0;
  }
  void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator* allocator) override {
    borrowed = allocator->allocate(100, 512, 0);
  }
  int32_t enqueue(PluginTensorDesc const* in, PluginTensorDesc const*, void const* const* x,
                  void* const* y, void*, cudaStream_t) override {
    if (borrowed == nullptr || reinterpret_cast<uintptr_t>(borrowed) % 512 != 0) return 8;
    std::memset(borrowed, 0, 100);
    return repeat(volume(in[0].dims), x[0], y[0]);
  }

  void* borrowed = nullptr;
};

template <class Plugin>
struct Creator : IPluginCreator {
  char const* getPluginName() const override { return Plugin::name(); }
  char const* getPluginVersion() const override { return "1"; }
  char const* getPluginNamespace() const override { return ""; }
  void setPluginNamespace(char const*) override {}
  PluginFieldCollection const* getFieldNames() override { return field_names(); }
  IPluginV2* createPlugin(char const*, PluginFieldCollection const* fields) override {
    State const state = state_from(*fields);
    return state.is("create") ? nullptr : deserializePlugin("", &state, sizeof state);
  }
  IPluginV2* deserializePlugin(char const*, void const* data, size_t) override {
    auto* plugin = new Plugin;
    std::memcpy(&plugin->state, data, sizeof(State));
    return plugin;
  }
};

/// The first positive elements, up to the number in its shape input, times its tactic. Its build
/// capability is gone at run time, and its serialized fields are not those that it is made from.
struct Positives : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
  Positives(State given, bool builds) : state(given), builds(builds) {}

  IPluginV3* clone() override { return new Positives(state, builds); }
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) override {
    if (type == PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return builds ? static_cast<IPluginV3OneBuild*>(this) : nullptr;
  }
  char const* getPluginName() const override { return "Positives"; }
  char const* getPluginVersion() const override { return "1"; }
  char const* getPluginNamespace() const override { return "tests"; }

  int32_t getNbOutputs() const override { return 2; }
  int32_t getOutputDataTypes(DataType* out, int32_t, DataType const*, int32_t) const override {
    out[0] = DataType::kFLOAT;
    out[1] = DataType::kINT32;
    return state.is("types") ? 3 : 0;
  }
  int32_t getOutputShapes(DimsExprs const*, int32_t inputs, DimsExprs const* values, int32_t count,
                          DimsExprs* out, int32_t, IExprBuilder& builder) override {
    if (inputs != 1 || count != 1) return 4;
    out[0] = {1, {builder.declareSizeTensor(1, *values[0].d[0], *values[0].d[0])}};
    out[1].nbDims = 0;
    return 0;
  }
  bool supportsFormatCombination(int32_t at, DynamicPluginTensorDesc const* all, int32_t,
                                 int32_t) override {
    return all[at].desc.type == (at == 2 ? DataType::kINT32 : DataType::kFLOAT);
  }
  int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                          int32_t) override {
    return 0;
  }
  size_t getWorkspaceSize(DynamicPluginTensorDesc const* in, int32_t,
                          DynamicPluginTensorDesc const*, int32_t) const override {
    return volume(in[0].max) * sizeof(float);
  }
  int32_t getNbTactics() override { return 1; }
  int32_t getValidTactics(int32_t* tactics, int32_t) override {
    tactics[0] = state.times;
    return 0;
  }

  PluginFieldCollection const* getFieldsToSerialize() override { return &serialized; }
  IPluginV3* attachToContext(IPluginResourceContext*) override { return clone(); }
  int32_t setTactic(int32_t chosen) override {
    tactic = chosen;
    return 0;
  }
  int32_t onShapeChange(PluginTensorDesc const* in, int32_t, PluginTensorDesc const*,
                        int32_t) override {
    state.count = volume(in[0].dims);
    return state.is("shape") ? 6 : 0;
  }
  int32_t enqueue(PluginTensorDesc const*, PluginTensorDesc const* out, void const* const* x,
                  void* const* y, void* workspace, cudaStream_t) override {
    auto const* first = static_cast<float const*>(x[0]);
    auto* found = static_cast<float*>(workspace);
    int64_t const count = std::min<int64_t>(
        std::copy_if(first, first + state.count, found, [](float v) { return v > 0; }) - found,
        out[0].dims.d[0]);
    for (int64_t i = 0; i < count; ++i) static_cast<float*>(y[0])[i] = tactic * found[i];
    *static_cast<int32_t*>(y[1]) = static_cast<int32_t>(count);
    return 0;
  }

  State state;
  bool builds;
  int32_t tactic = 0;
  PluginField field{"state", &state, PluginFieldType::kUNKNOWN, sizeof state};
  PluginFieldCollection serialized{1, &field};
};

struct PositivesCreator : IPluginCreatorV3One {
  char const* getPluginName() const override { return "Positives"; }
  char const* getPluginVersion() const override { return "1"; }
  char const* getPluginNamespace() const override { return "tests"; }
  PluginFieldCollection const* getFieldNames() override { return field_names(); }
  IPluginV3* createPlugin(char const*, PluginFieldCollection const* fields,
                          TensorRTPhase phase) override {
    if (phase == TensorRTPhase::kBUILD) return new Positives(state_from(*fields), true);
    return new Positives(*static_cast<State const*>(fields->fields[0].data), false);
  }
};

PluginRegistrar<Creator<Plain>> plain;
/// As when the macro is in a header that two files include. It must not be logged as an error.
PluginRegistrar<Creator<Plain>> plain_again;
PluginRegistrar<Creator<Extended>> extended;
PluginRegistrar<Creator<Mixed>> mixed;
PluginRegistrar<Creator<Dynamic>> dynamic;
ILoggerFinder* logger_finder = nullptr;

}  // namespace

extern "C" void setLoggerFinder(ILoggerFinder* finder) { logger_finder = finder; }

/// So only loadLibrary registers this one.
extern "C" IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static PositivesCreator creator;
  static IPluginCreatorInterface* const list[] = {&creator};
  count = logger_finder->findLogger() != nullptr ? 1 : 0;
  return list;
}
