// What the public classes hold.
#pragma once

#include <mutex>
#include <new>

#include "base/error.h"
#include "base/os/fork.h"
#include "engine/engine_file.h"
#include "onnx/lower.h"
#include "runtime/executor.h"
#include "tenon/tenon.h"

namespace tenon {

class TypeFinder;

struct Network::State {
  onnx::Model model;
  /// Where the model came from, for errors; may be empty.
  std::string path;
  /// Types found since the last edit.
  mutable std::map<std::string, TensorInfo> types;
  /// It lasts while the model only grows.
  mutable std::shared_ptr<TypeFinder> finder;
  mutable RobustMutex mutex;
};

struct Engine::State {
  engine::Contents contents;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> weights;
  /// Without the lengths of caches, which the layout has too.
  StatePorts state_ports;
  ir::StateLayout state_layout;
  std::vector<std::shared_ptr<const CustomOperator>> operators;
  RobustMutex mutex;
  /// One for each back end that has a session, so that sessions share their weights.
  std::vector<std::weak_ptr<const runtime::Executable>> executables;
};

struct Session::State {
  State(std::shared_ptr<const runtime::Executable> shared, const SessionOptions& options);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  /// For the holder of the mutex. It is a new one if a fork caught the old one at work.
  runtime::Executor& executor();

  std::shared_ptr<const runtime::Executable> executable;
  RobustMutex mutex;

 private:
  void forget_if_abandoned();

  int threads_;
  Progress progress_;
  std::unique_ptr<runtime::Executor> executor_;
};

/// For a caller's tensor that has to outlive the call.
Tensor owned_copy(const Tensor& tensor);

/// Runs the body of a public call: the standard library's failures become errors too, and all name
/// the file, if there is one.
template <class Work>
decltype(auto) guarded(const std::string& path, const Work& work) {
  const auto failure = [&](std::string_view message) {
    return Error(path.empty() ? std::string(message) : fmt::format("{}: {}", path, message));
  };
  try {
    return work();
  } catch (const Error& error) {
    throw failure(error.what());
  } catch (const std::bad_alloc&) {
    throw failure("out of host memory");
  } catch (const std::length_error&) {
    throw failure("out of host memory");
  } catch (const std::logic_error& error) {
    throw failure(fmt::format("internal error ({}); please report it", error.what()));
  } catch (const std::bad_optional_access& error) {
    throw failure(fmt::format("internal error ({}); please report it", error.what()));
  }
}

}  // namespace tenon
