// Windows: threads, processors and pages.
#include <process.h>
#include <windows.h>

#include <algorithm>
#include <bit>
#include <new>
#include <thread>
#include <vector>

#include "platform/memory.h"
#include "platform/name.h"
#include "platform/threads.h"

namespace penlight::platform {
namespace {

// The cores and caches of the process's group, which has at most 64 processors.
std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> topology() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof parts[0]);
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) parts.clear();
  return parts;
}

}  // namespace

const char* name() { return "Windows"; }

bool start_thread(void* (*body)(void*), void* argument) {
  struct Call {
    void* (*body)(void*);
    void* argument;
  };
  const auto enter = [](void* given) -> unsigned {
    const Call call = *static_cast<Call*>(given);
    delete static_cast<Call*>(given);
    call.body(call.argument);
    return 0;
  };
  Call* call = new (std::nothrow) Call{body, argument};
  const uintptr_t thread =
      call ? _beginthreadex(nullptr, kStackBytes, enter, call, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr)
           : 0;
  if (thread == 0) {
    delete call;
    return false;
  }
  CloseHandle(reinterpret_cast<HANDLE>(thread));
  return true;
}

bool on_fork(void (*)(), void (*)(), void (*)()) { return true; }

int usable_cores() {
  DWORD_PTR allowed = 0, present;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
  const int cores = std::ranges::count_if(topology(), [&](const auto& part) {
    return part.Relationship == RelationProcessorCore && (allowed == 0 || part.ProcessorMask & allowed);
  });
  return cores > 0 ? cores : std::thread::hardware_concurrency();
}

int64_t second_level_cache_bytes() {
  for (const auto& part : topology()) {
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  }
  return 0;
}

bool has_arm_dot_products() { return IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE); }

bool request_matrix_tiles() { return false; }

size_t page_bytes() { return 4096; }

void* map_pages(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void* start, size_t) noexcept { VirtualFree(start, 0, MEM_RELEASE); }

// The first call spares the pages from being written out, and the second takes them from the process.
void discard_pages(void* start, size_t bytes) noexcept {
  VirtualAlloc(start, bytes, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(start, bytes);
}

void advise(void*, size_t, Advice) noexcept {}

void trim_heap() noexcept {}

bool would_run_out(size_t more, size_t) {
  MEMORYSTATUSEX status{sizeof status};
  return GlobalMemoryStatusEx(&status) && more > std::min(status.ullAvailPhys, status.ullAvailPageFile);
}

}  // namespace penlight::platform
