#include "platform/mappings.h"

#include <io.h>
#include <windows.h>

#include <system_error>

namespace penlight::platform {
namespace {

using Handle = std::shared_ptr<void>;

[[noreturn]] void throw_last_error() { throw std::system_error(GetLastError(), std::system_category()); }

HANDLE file_of(int descriptor) { return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)); }

HANDLE new_section(HANDLE file, DWORD protection, uint64_t bytes) {
  const HANDLE section = CreateFileMappingW(file, nullptr, protection, bytes >> 32, DWORD(bytes), nullptr);
  if (!section) throw_last_error();
  return section;
}

std::shared_ptr<void> view_of(HANDLE section, DWORD access, uint64_t offset, size_t bytes, Handle held) {
  void* start = MapViewOfFile(section, access, offset >> 32, DWORD(offset), bytes);
  if (!start) throw_last_error();
  return {start, [held](void* done) { UnmapViewOfFile(done); }};
}

// Nobody can open the file for writing while this lives. It is null if somebody has done so already.
Handle bar_writers(HANDLE file) {
  const HANDLE bar = ReOpenFile(file, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, 0);
  return bar == INVALID_HANDLE_VALUE ? nullptr : Handle(bar, CloseHandle);
}

}  // namespace

FileStatus status_of(int descriptor) {
  BY_HANDLE_FILE_INFORMATION file;
  if (!GetFileInformationByHandle(file_of(descriptor), &file)) throw_last_error();
  return {{file.dwVolumeSerialNumber, uint64_t{file.nFileIndexHigh} << 32 | file.nFileIndexLow},
          int64_t{file.nFileSizeHigh} << 32 | file.nFileSizeLow};
}

int64_t mapping_step() {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwAllocationGranularity;
}

// A mapped file cannot be renamed over here, so a save from another process would write into its pages.
std::shared_ptr<void> map_file(int descriptor, int64_t offset, size_t bytes, bool shared) {
  const HANDLE file = file_of(descriptor);
  const Handle section(new_section(file, shared ? PAGE_READWRITE : PAGE_WRITECOPY, 0), CloseHandle);
  return view_of(section.get(), shared ? FILE_MAP_WRITE : FILE_MAP_COPY, offset, bytes,
                 shared ? nullptr : bar_writers(file));
}

std::shared_ptr<void> guard_mapping(int, void*, size_t) { return nullptr; }

int64_t new_shared_memory(size_t bytes) {
  return reinterpret_cast<int64_t>(new_section(INVALID_HANDLE_VALUE, PAGE_READWRITE, bytes));
}

std::shared_ptr<void> map_shared_memory(int64_t handle, size_t bytes) {
  return view_of(reinterpret_cast<HANDLE>(handle), FILE_MAP_WRITE, 0, bytes, nullptr);
}

}  // namespace penlight::platform
