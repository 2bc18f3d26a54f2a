// What linux/ and windows/ each give the portable files of this folder, and the CPU's team.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <utility>

namespace tenon {

/// The same for all paths and links that lead to one file.
using FileId = std::pair<std::uint64_t, std::uint64_t>;

/// Nothing if there is no such regular file.
std::optional<FileId> identify_file(const std::string& path);

/// The machine's memory and swap, or less in a container.
std::size_t memory_limit();
void prefer_huge_pages(void* memory, std::size_t bytes);
/// Replaces whole pages by those of a nameless file with the same contents. If that fails, it
/// throws, and the rest of them stay as they were.
void back_with_file(void* pages, std::size_t bytes, const std::string& folder);
/// Makes them ordinary memory again, which frees the file.
void back_with_zeros(void* pages, std::size_t bytes) noexcept;

/// A bit for each processor.
using Processors = std::array<std::uint64_t, 16>;

/// Those that the calling thread may run on.
Processors own_processors();
void confine_thread(std::thread::native_handle_type thread, const Processors& processors);
void name_thread(std::thread::native_handle_type thread, const char* name);
/// The thread takes no signal that is sent to the process, and its code is never unloaded.
std::thread start_native_thread(std::function<void()> body);

/// As std::atomic's wait() and notify_all(), which in MinGW's GCC 12 can lose a notification.
void wait_for_change(std::atomic<std::int64_t>& value, std::int64_t seen);
void notify_of_change(std::atomic<std::int64_t>& value);

/// False if that cannot be arranged.
bool call_in_forked_child(void (*function)()) noexcept;

}  // namespace tenon
