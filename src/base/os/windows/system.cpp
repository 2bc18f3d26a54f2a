#include "base/os/system.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/os/native.h"
#include "base/os/plugin_library.h"
#include "base/os/windows/win32.h"
#include "tenon/paths.h"

namespace tenon {
namespace {

/// This also keeps it loaded for good.
HMODULE pin_own_module() {
  static const wchar_t marker = 0;
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     &marker, &module);
  return module;
}

std::string file_of(HMODULE module) {
  return win32::narrow(win32::text_from([&](wchar_t* buffer, DWORD capacity) {
    return GetModuleFileNameW(module, buffer, capacity);
  }));
}

/// A bare name is looked for beside the program, in the system's folder and on PATH. The loader's
/// own search would also take whatever lies in the working folder.
std::wstring locate_library(const std::string& name) {
  const std::filesystem::path path = native_path(name);
  std::error_code ignored;
  if (path.has_parent_path()) return std::filesystem::absolute(path, ignored).make_preferred();
  const std::wstring folders = native_path(program_path()).parent_path().native() + L";" +
                               win32::text_from(GetSystemDirectoryW) + L";" +
                               win32::widen(environment("PATH"));
  return win32::text_from([&](wchar_t* buffer, DWORD capacity) {
    return SearchPathW(folders.c_str(), path.c_str(), L".dll", capacity, buffer, nullptr);
  });
}

}  // namespace

std::size_t memory_limit() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  return GlobalMemoryStatusEx(&status) ? std::max(status.ullTotalPageFile, status.ullTotalPhys)
                                       : SIZE_MAX / 2;
}

/// Large pages need a privilege that users lack.
void prefer_huge_pages(void* /*memory*/, std::size_t /*bytes*/) {}

/// The paging file stands behind all memory already.
void back_with_file(void* /*pages*/, std::size_t /*bytes*/, const std::string& /*folder*/) {}
void back_with_zeros(void* /*pages*/, std::size_t /*bytes*/) noexcept {}

bool is_readable(const void* address, std::size_t bytes) {
  const auto can_read = [](const char* byte) {
    char copy = 0;
    return ReadProcessMemory(GetCurrentProcess(), byte, &copy, 1, nullptr) != 0;
  };
  const auto* first = static_cast<const char*>(address);
  return bytes == 0 || (can_read(first) && can_read(first + bytes - 1));
}

/// The C library's copy would miss what a program sets through another one, as Python does.
std::string environment(const char* name) {
  const std::wstring key = win32::widen(name);
  return win32::narrow(win32::text_from([&](wchar_t* buffer, DWORD capacity) {
    return GetEnvironmentVariableW(key.c_str(), buffer, capacity);
  }));
}

void set_environment(const char* name, const std::string& value) {
  SetEnvironmentVariableW(win32::widen(name).c_str(), win32::widen(value).c_str());
}

/// The arguments are UTF-8 by the command's manifest. The console outlives the command.
void start_command() {
  static const UINT code_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] {
    std::fflush(nullptr);
    SetConsoleOutputCP(code_page);
  });
}

std::string program_path() { return file_of(nullptr); }

void become_program(const std::vector<std::string>& /*command*/) {
  fail("Windows cannot replace a process's program");
}

bool has_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) &&
         (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

std::tm local_time(std::time_t time) {
  std::tm local{};
  localtime_s(&local, &time);
  return local;
}

int available_processors() { return std::max(std::popcount(own_processors().front()), 1); }

/// Those of the process, in one group of up to 64.
Processors own_processors() {
  DWORD_PTR process = 0;
  DWORD_PTR machine = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &process, &machine);
  return {process};
}

/// A thread has its process's processors already.
void confine_thread(std::thread::native_handle_type /*thread*/, const Processors& /*processors*/) {}

void name_thread(std::thread::native_handle_type /*thread*/, const char* /*name*/) {}

std::thread start_native_thread(std::function<void()> body) {
  pin_own_module();
  return std::thread(std::move(body));
}

void wait_for_change(std::atomic<std::int64_t>& value, std::int64_t seen) {
  while (value == seen) WaitOnAddress(&value, &seen, sizeof seen, INFINITE);
}

void notify_of_change(std::atomic<std::int64_t>& value) { WakeByAddressAll(&value); }

std::string own_library_path() { return file_of(pin_own_module()); }

SharedLibrary SharedLibrary::open(const std::string& name) {
  if (SharedLibrary loaded = if_loaded(name)) return loaded;
  const std::wstring path = locate_library(name);
  if (GetFileAttributesW(path.c_str()) == INVALID_FILE_ATTRIBUTES)
    return SharedLibrary(nullptr, name + ": " + win32::explain(ERROR_FILE_NOT_FOUND));
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // Or a dialog would wait for a click.
  HMODULE module = LoadLibraryExW(path.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  const DWORD error = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  if (module != nullptr) return SharedLibrary(module);
  return SharedLibrary(nullptr,
                       name + ": " +
                           (error == ERROR_MOD_NOT_FOUND ? "a DLL that it needs is not on PATH"
                                                         : win32::explain(error)));
}

/// Windows always binds all symbols at once.
SharedLibrary SharedLibrary::open_plugin(const std::string& name) {
  return open(plugin_location(name));
}

SharedLibrary SharedLibrary::if_loaded(const std::string& name) {
  const std::wstring path =
      native_path(name).has_parent_path() ? locate_library(name) : win32::widen(name);
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, path.c_str(), &module);
  return SharedLibrary(module);
}

std::string SharedLibrary::path() const {
  return handle_ != nullptr ? file_of(static_cast<HMODULE>(handle_)) : "";
}

void* SharedLibrary::find(const char* symbol) const {
  return handle_ != nullptr
             ? reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol))
             : nullptr;
}

}  // namespace tenon
