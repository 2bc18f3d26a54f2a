// trtexec is a CUDA program like any other, with its own buffers and streams. It opens the driver
// at run time, so that it also starts on a machine without one.
#pragma once

#include <cstddef>
#include <memory>

namespace tenon::compat::trtexec::cuda {

using Resource = std::shared_ptr<void>;

/// Makes the GPU's primary context current on this thread.
void use_device(int index);

Resource allocate(std::size_t bytes);
Resource allocate_pinned(std::size_t bytes);
Resource create_stream();
Resource create_event();

void copy(void* to, const void* from, std::size_t bytes, void* stream);
void record(void* event, void* stream);
void wait_in_stream(void* stream, void* event);
void wait_for_event(void* event);
double milliseconds_between(void* first_event, void* second_event);

}  // namespace tenon::compat::trtexec::cuda
