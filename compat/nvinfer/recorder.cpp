#include "nvinfer/recorder.h"

namespace tenon::compat {
namespace {

using nvinfer1::IErrorRecorder;

/// Recorders copy into arrays of the length that the API promises. No character is cut in two.
std::string shortened(const std::string& message) {
  std::size_t length = std::min(message.size(), IErrorRecorder::kMAX_DESC_LENGTH);
  while (length > 0 && length < message.size() && (message[length] & 0xC0) == 0x80) --length;
  return message.substr(0, length);
}

class ProgramsRecorder final : public Log::Recorder {
 public:
  explicit ProgramsRecorder(IErrorRecorder* recorder) : watched_(recorder) {
    if (IErrorRecorder* alive = get()) alive->incRefCount();
  }
  ProgramsRecorder(const ProgramsRecorder&) = delete;
  ProgramsRecorder& operator=(const ProgramsRecorder&) = delete;
  ~ProgramsRecorder() override {
    if (IErrorRecorder* alive = get()) alive->decRefCount();
  }

  IErrorRecorder* get() const { return watched_.get(); }

  void record(const std::string& message) const override {
    if (IErrorRecorder* alive = get())
      alive->reportError(nvinfer1::ErrorCode::kUNSPECIFIED_ERROR, shortened(message).c_str());
  }

 private:
  Watched<IErrorRecorder> watched_;
};

}  // namespace

std::shared_ptr<const Log::Recorder> adapt_recorder(IErrorRecorder* recorder) {
  return recorder != nullptr ? std::make_shared<ProgramsRecorder>(recorder) : nullptr;
}

IErrorRecorder* recorder_of(const Log& log) {
  const auto recorder = std::dynamic_pointer_cast<const ProgramsRecorder>(log.recorder());
  return recorder != nullptr ? recorder->get() : nullptr;
}

}  // namespace tenon::compat
