#include "cuda/driver/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <future>
#include <set>
#include <thread>

#include "base/hash.h"
#include "base/os/file.h"
#include "base/os/threads.h"
#include "base/text.h"
#include "cuda/driver/absent_gpu.h"
#include "cuda/driver/libraries.h"

namespace tenon::cuda {

struct Compiler::Nvrtc {
  SharedLibrary library;

  TENON_BIND(nvrtcVersion);
  TENON_BIND(nvrtcGetErrorString);
  TENON_BIND(nvrtcCreateProgram);
  TENON_BIND(nvrtcDestroyProgram);
  TENON_BIND(nvrtcCompileProgram);
  TENON_BIND(nvrtcGetProgramLogSize);
  TENON_BIND(nvrtcGetProgramLog);
  TENON_BIND(nvrtcGetCUBINSize);
  TENON_BIND(nvrtcGetCUBIN);
  TENON_BIND(nvrtcGetPTXSize);
  TENON_BIND(nvrtcGetPTX);
  TENON_BIND(nvrtcGetNumSupportedArchs);
  TENON_BIND(nvrtcGetSupportedArchs);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("{} failed: {}", library.path(), nvrtcGetErrorString(result));
  }

  /// The newest that it knows, up to `architecture`.
  int nearest_architecture(int architecture) const {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> known(count);
    check(nvrtcGetSupportedArchs(known.data()));
    std::erase_if(known, [&](int number) { return number > architecture; });
    require(!known.empty(), "{} cannot compile for sm_{}", library.path(), architecture);
    return *std::max_element(known.begin(), known.end());
  }

  std::string log_of(nvrtcProgram program) const {
    std::size_t size = 0;
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size + 1, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    return log.substr(0, std::min<std::size_t>(log.find('\0'), 4000));
  }

  /// The first of the options is the target.
  std::string compile(const std::string& source, const std::vector<std::string>& options,
                      bool as_ptx) const;
};

namespace {

struct Header {
  const char* name;
  const char* text;
};

constexpr std::array headers = std::to_array<Header>({
#include "cuda/embedded_kernels.inc"
});

/// How the name of code with several kernels begins, and no code does.
constexpr std::string_view link_mark = "together ";

/// A digest of the source and the headers that it reaches. So a kernel stays cached through
/// changes to the others.
std::string name_of(const KernelSource& source) {
  constexpr std::string_view directive = "#include \"";
  std::string text = source.prelude + source.text;
  std::set<std::string> seen;
  for (std::size_t at = 0; (at = text.find(directive, at)) != std::string::npos;) {
    at += directive.size();
    const std::string name = text.substr(at, text.find('"', at) - at);
    const auto header = std::ranges::find(headers, name, &Header::name);
    if (header != headers.end() && seen.insert(name).second) text += header->text;
  }
  return digest(text);
}

/// The major releases of NVRTC that serve, best first. A driver loads no later one's code.
std::vector<int> suitable_releases(const Architecture& architecture, int driver_version) {
  if (driver_version < 12000) return {11};
  if (driver_version < 13000 || !architecture.has(Architecture::cuda_13)) return {12};
  return {13, 12};
}

SharedLibrary open_nvrtc(const std::vector<int>& releases) {
  const std::string package =
      "nvidia-cuda-nvrtc" + (releases.front() < 13 ? fmt::format("-cu{}", releases.front()) : "");
  std::vector<std::string> names;
  for (const int release : releases) names.push_back(library_file("nvrtc", release));
  SharedLibrary library = open_nvidia_library(names, package);
  int major = 0;
  int minor = 0;
  bind<nvrtcResult (*)(int*, int*)>(library, "nvrtcVersion")(&major, &minor);
  require(std::ranges::count(releases, major) > 0,
          "{} is NVRTC {}.{}, but this GPU and driver need {}; 'pip install {}' gives that",
          library.path(), major, minor,
          join(releases, " or ", [](int release) { return std::to_string(release); }), package);
  return library;
}

/// NVRTC opens this by name, which fails if its folder is not on the loader's path.
bool open_builtins(const SharedLibrary& nvrtc, const std::string& name) {
  return SharedLibrary::open(folder_of(nvrtc.path()) + "/" + name) || SharedLibrary::open(name);
}

std::chrono::seconds time_limit() {
  const std::string text = environment("TENON_COMPILE_SECONDS");
  int seconds = 300;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), seconds);
  require(*parsed.ptr == '\0' && seconds > 0,
          "TENON_COMPILE_SECONDS must be a positive whole number, not '{}'", text);
  return std::chrono::seconds(seconds);
}

}  // namespace

std::string Compiler::Nvrtc::compile(const std::string& source,
                                     const std::vector<std::string>& options, bool as_ptx) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : headers) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "generated.cu", headers.size(), texts.data(),
                           names.data()));
  const std::shared_ptr<nvrtcProgram> destroy(&program, nvrtcDestroyProgram);
  std::vector<const char*> flags;
  for (const std::string& option : options) flags.push_back(option.c_str());
  if (nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data()) != NVRTC_SUCCESS)
    fail("{} cannot compile a kernel with {}:\n{}", library.path(), options.front(),
         log_of(program));
  std::size_t size = 0;
  check((as_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &size));
  std::string code(size, '\0');
  check((as_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, code.data()));
  return code;
}

Compiler::Compiler(const Architecture& architecture, int driver_version, bool as_ptx)
    : nvrtc_(std::make_shared<const Nvrtc>(
          Nvrtc{open_nvrtc(suitable_releases(architecture, driver_version))})),
      time_limit_(time_limit()),
      cache_(DiskCache::for_user("kernels")) {
  const int nearest = nvrtc_->nearest_architecture(architecture.number);
  as_ptx_ = as_ptx || nearest != architecture.number;
  const std::string target = as_ptx_
                                 ? fmt::format("--gpu-architecture=compute_{}", nearest)
                                 : fmt::format("--gpu-architecture=sm_{}{}", nearest,
                                               architecture.has(Architecture::wgmma) ? "a" : "");
  nvrtc_->check(nvrtc_->nvrtcVersion(&major_version_, &minor_version_));
  const int version = major_version_ * 100 + minor_version_;
  options_ = {target, "--std=c++17", "--device-as-default-execution-space", "--disable-warnings"};
  // It only spares a copy of a kernel's parameters, except for TMA.
  if (version < 1107) options_.emplace_back("--define-macro=__grid_constant__=");
  // NVRTC reads its built-in header under a lock, so a shorter one lets more threads work at once.
  if (version >= 1204) options_.emplace_back("--minimal");
  // Its own cache would hold a second copy of each kernel.
  if (version >= 1209) options_.emplace_back("--no-cache");
  std::string texts;
  for (const Header& header : headers) texts += header.text;
  key_ = fmt::format("nvrtc {}.{} {} ", major_version_, minor_version_, target);
  portable_key_ = fmt::format("for CUDA {} sm_{} ", driver_version / 1000, architecture.number);
  if (absent_gpu() != nullptr) {
    // An older driver cannot finish the PTX of a later NVRTC, though it loads its machine code.
    require(!as_ptx_, "{} cannot make machine code for sm_{}", library().path(),
            architecture.number);
    key_ = portable_key_;
  }
  identity_ = fmt::format("{}{}\n", key_, digest(texts));
  const std::string builtins = builtins_file(major_version_, minor_version_);
  // NVRTC may have a way of its own to the file. If not, say so while the CPU can still take over.
  if (!open_builtins(library(), builtins))
    with_context([&] { return fmt::format("{} is missing; install NVRTC again", builtins); },
                 [&] { compile_in_time(""); });
}

const SharedLibrary& Compiler::library() const { return nvrtc_->library; }

/// NVRTC cannot be stopped, so it gets a thread that owns all it needs and can be left behind.
std::string Compiler::compile_in_time(const std::string& source) const {
  const auto task = std::make_shared<std::packaged_task<std::string()>>(
      [nvrtc = nvrtc_, source, options = options_, as_ptx = as_ptx_] {
        return nvrtc->compile(source, options, as_ptx);
      });
  std::future<std::string> code = task->get_future();
  std::thread worker = start_thread([task] { (*task)(); });
  if (code.wait_for(time_limit_) == std::future_status::timeout) {
    worker.detach();
    fail(
        "{} has not finished a kernel in {} seconds, and seems to hang. Name the folder of another "
        "release in TENON_LIBRARY_PATH, or allow more time in TENON_COMPILE_SECONDS",
        library().path(), time_limit_.count());
  }
  worker.join();
  return code.get();
}

std::shared_ptr<std::mutex> Compiler::mutex_for(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  std::erase_if(in_progress_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<std::mutex>& known = in_progress_[name];
  std::shared_ptr<std::mutex> turn = known.lock();
  if (turn == nullptr) known = turn = std::make_shared<std::mutex>();
  return turn;
}

std::optional<std::string> Compiler::find(const std::string& name) const {
  std::optional<std::string> found = cache_.find(key_ + name);
  if (!found && !as_ptx_) found = cache_.find(portable_key_ + name);
  return found && found->starts_with(link_mark) ? find(*found) : found;
}

std::vector<std::string> Compiler::compile(std::span<const KernelSource* const> sources) const {
  std::vector<std::string> names;
  for (const KernelSource* source : sources) names.push_back(name_of(*source));
  // Sessions that start together want the same kernels: one compiles, and the rest find the result.
  // All lock them in one order.
  std::map<std::string, std::shared_ptr<std::mutex>> turns;
  for (const std::string& name : names) turns[name] = mutex_for(name);
  std::vector<std::unique_lock<std::mutex>> locks;
  for (const auto& entry : turns) locks.emplace_back(*entry.second);

  std::map<std::string, std::string> found, missing;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (std::optional<std::string> code = find(names[i]))
      found[names[i]] = *std::move(code);
    else
      missing[names[i]] = sources[i]->text;
  }
  const std::string fresh =
      missing.empty() ? "" : compile_and_store(sources.front()->prelude, missing);
  std::vector<std::string> codes;
  for (const std::string& name : names) codes.push_back(found.contains(name) ? found[name] : fresh);
  return codes;
}

/// The code is stored once, and each kernel's entry links to it.
std::string Compiler::compile_and_store(const std::string& prelude,
                                        const std::map<std::string, std::string>& texts) const {
  std::string program = prelude;
  for (const auto& entry : texts) program += entry.second;
  std::string code = compile_in_time(program);
  const std::string link = fmt::format("{}{}", link_mark, digest(code));
  if (texts.size() > 1) cache_.store(key_ + link, code);
  for (const auto& entry : texts) cache_.store(key_ + entry.first, texts.size() > 1 ? link : code);
  return code;
}

}  // namespace tenon::cuda
