// The bodies of setErrorRecorder and getErrorRecorder, which many interfaces have.
#pragma once

#include "nvinfer/handle.h"

namespace tenon::compat {

/// Null for null. It holds one of the recorder's references.
std::shared_ptr<const Log::Recorder> adapt_recorder(nvinfer1::IErrorRecorder* recorder);
/// Null if the log has none, or it has been destroyed.
nvinfer1::IErrorRecorder* recorder_of(const Log& log);

template <class Interface>
void set_recorder(const Interface* object, nvinfer1::IErrorRecorder* recorder) noexcept {
  call(
      object, [&](auto& self) { self.log.set_recorder(adapt_recorder(recorder)); },
      "setErrorRecorder");
}

template <class Interface>
nvinfer1::IErrorRecorder* get_recorder(const Interface* object) noexcept {
  return call(
      object, [](auto& self) { return recorder_of(self.log); }, "getErrorRecorder");
}

}  // namespace tenon::compat
