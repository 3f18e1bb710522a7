// Preloaded into a program on x86-64 Linux with AVX-512, this claims BF16 and AMX, and carries out their
// instructions when they trap. It aborts where the processor would fault. tools/check-amx uses it.
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kLanes = 16, kLineBytes = 64, kTiles = 8;
constexpr long kGetPermission = 0x1022, kRequestPermission = 0x1023, kTileState = 3 << 17;

struct Line {
  uint32_t lanes[kLanes];
};

struct Configuration {
  uint8_t palette, start_line, reserved[14];
  uint16_t line_bytes[16];
  uint8_t lines[16];
};

[[gnu::tls_model("initial-exec")]] thread_local Configuration configuration;
[[gnu::tls_model("initial-exec")]] thread_local Line tiles[kTiles][kLanes];
std::atomic<bool> is_permitted;

template <class Function>
Function* next_of(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

void need(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "emulate_amx: needs %s\n", what);
  std::abort();
}

long allow_cpuid(long allowed) {
  long result = SYS_arch_prctl;
  asm volatile("syscall" : "+a"(result) : "D"(ARCH_SET_CPUID), "S"(allowed) : "rcx", "r11", "memory");
  return result;
}

// Subnormal numbers count as zero, going in and coming out.
float flushed(float value) { return std::abs(value) < 0x1p-126f ? std::copysign(0.0f, value) : value; }
float float_of(uint32_t bits) { return flushed(std::bit_cast<float>(bits)); }
float half_of(uint32_t pair, int half) { return float_of(half ? pair & 0xFFFF0000 : pair << 16); }

uint32_t narrowed(uint32_t bits) {
  if (std::isnan(float_of(bits))) return bits >> 16 | 0x40;
  bits = std::bit_cast<uint32_t>(float_of(bits));
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// The vector and mask registers, as XSAVE lays them out in a signal's frame.
class SavedRegisters {
 public:
  explicit SavedRegisters(void* area) : area_(static_cast<char*>(area)) {
    const struct {
      int bit, offset, bytes;
    } kParts[] = {{1, kLow, 256}, {2, kMiddle, 256}, {5, kMasks, 64}, {6, kHigh, 512}, {7, kLater, 1024}};
    uint64_t& in_use = *reinterpret_cast<uint64_t*>(area_ + 512);
    for (const auto& [bit, offset, bytes] : kParts) {
      if (!(in_use >> bit & 1)) std::memset(area_ + offset, 0, bytes);
      in_use |= 1 << bit;
    }
  }

  uint64_t mask(int index) const {
    return index ? reinterpret_cast<uint64_t*>(area_ + kMasks)[index] : ~0ull;
  }

  uint32_t& lane(int index, int at) const {
    const int start = index >= 16 ? kLater + (index - 16) * 64
                      : at < 4    ? kLow + index * 16
                      : at < 8    ? kMiddle + (index - 1) * 16
                                  : kHigh + (index - 1) * 32;
    return reinterpret_cast<uint32_t*>(area_ + start)[at];
  }

  // AMD leaves no gap where Intel's retired MPX registers were.
  static inline const int kMasks = [] {
    unsigned size, offset, unused;
    __cpuid_count(13, 5, size, offset, unused, unused);
    return offset;
  }();

 private:
  static constexpr int kLow = 160, kMiddle = 576;
  static inline const int kHigh = kMasks + 64, kLater = kHigh + 512;
  char* const area_;
};

// An instruction of the map 0F38, after a VEX prefix of three bytes or an EVEX one.
struct Instruction {
  enum Prefix { kNone, k66, kF3, kF2 };

  explicit Instruction(const greg_t* registers) : end(reinterpret_cast<const uint8_t*>(registers[REG_RIP])) {
    is_evex = end[0] == 0x62;
    need((is_evex || end[0] == 0xC4) && (end[1] & 7) == 2, "a known instruction");
    const int high = ~end[1], more = is_evex ? end[3] : 8;
    prefix = Prefix(end[2] & 3);
    second = (~end[2] >> 3 & 15) | (~more & 8) << 1;
    mask = more & 7;
    broadcasts = more & 16;
    lanes = 4 << (more >> 5 & 3);
    zeroes = more & 128;
    end += is_evex ? 4 : 3;
    opcode = *end++;
    const int form = *end >> 6, low = *end & 7;
    target = (*end++ >> 3 & 7) | (high >> 4 & 8) | (is_evex ? high & 16 : 0);
    third = low | (high >> 2 & 8) | (is_evex ? high >> 2 & 16 : 0);
    in_memory = form != 3;
    if (!in_memory) return;

    constexpr int kOrder[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                              REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    int base_index = third & 15;
    if (low == 4) {
      const int index = (*end >> 3 & 7) | (high >> 3 & 8);
      if (index != 4) step = registers[kOrder[index]] << (*end >> 6);
      base_index = (*end++ & 7) | (third & 8);
    }
    const bool has_base = form != 0 || (base_index & 7) != 5;
    if (has_base) base = registers[kOrder[base_index]];
    if (form == 1) base += int8_t(*end++) * (!is_evex ? 1 : broadcasts ? 4 : 4 * lanes);
    if (form == 2 || !has_base) {
      int32_t displacement;
      std::memcpy(&displacement, end, 4);
      base += displacement;
      end += 4;
    }
    if (!has_base && low == 5) base += reinterpret_cast<intptr_t>(end);
  }

  char* address(int steps = 1) const { return reinterpret_cast<char*>(base + steps * step); }

  const uint8_t* end;
  Prefix prefix;
  int opcode, target, second, third, mask, lanes;
  bool is_evex, in_memory, broadcasts, zeroes;
  intptr_t base = 0, step = 0;
};

void run_vector(const Instruction& in, const SavedRegisters& saved) {
  const bool is_dot = in.opcode == 0x52;
  need(is_dot ? in.prefix == in.kF3 : in.opcode == 0x72 && in.prefix >= in.kF3, "a known instruction");
  const auto third = [&](int at) {
    if (!in.in_memory) return saved.lane(in.third, at);
    uint32_t bits;
    std::memcpy(&bits, in.address() + (in.broadcasts ? 0 : 4 * at), 4);
    return bits;
  };
  Line result{};
  for (int at = 0; at < (in.prefix == in.kF2 ? 2 : 1) * in.lanes; ++at) {
    const bool is_set = saved.mask(in.mask) >> at & 1;
    if (!is_set && in.zeroes) continue;
    if (is_dot) {  // vdpbf16ps
      uint32_t& sum = result.lanes[at] = saved.lane(in.target, at);
      for (int half = 1; is_set && half >= 0; --half) {
        sum = std::bit_cast<uint32_t>(flushed(
            std::fma(half_of(saved.lane(in.second, at), half), half_of(third(at), half), float_of(sum))));
      }
    } else {  // vcvtneps2bf16 and vcvtne2ps2bf16
      const int shift = at % 2 * 16;
      const uint32_t half = is_set
                                ? narrowed(at < in.lanes ? third(at) : saved.lane(in.second, at - in.lanes))
                                : saved.lane(in.target, at / 2) >> shift & 0xFFFF;
      result.lanes[at / 2] |= half << shift;
    }
  }
  for (int at = 0; at < kLanes; ++at) saved.lane(in.target, at) = result.lanes[at];
}

Line* tile(int index) {
  need(is_permitted, "the system's permission for tiles");
  need(index < kTiles && configuration.palette && configuration.lines[index], "a configured tile");
  return tiles[index];
}

void configure(const char* from) {
  std::memcpy(&configuration, from, sizeof configuration);
  std::memset(tiles, 0, sizeof tiles);
  need(configuration.palette <= 1 && std::ranges::count(configuration.reserved, 0) == 14, "a known palette");
  for (int at = 0; at < 16; ++at) {
    const int lines = configuration.lines[at], bytes = configuration.line_bytes[at];
    need(lines <= (at < kTiles ? kLanes : 0) && bytes <= kLineBytes && !lines == !bytes, "tiles that fit");
  }
}

// tdpbf16ps
void multiply(int target, int left, int right) {
  const auto& [_, start, reserved, bytes, lines] = configuration;
  need(target != left && target != right && left != right, "three different tiles");
  need(lines[target] == lines[left] && bytes[target] == bytes[right] && bytes[left] == 4 * lines[right],
       "tiles that match");
  Line *sums = tile(target), *rows = tile(left), *columns = tile(right);
  for (int row = 0; row < lines[target]; ++row) {
    float halves[2][kLanes] = {};
    for (int term = 0; term < lines[right]; ++term) {
      for (int half : {0, 1}) {
        const float factor = half_of(rows[row].lanes[term], half);
        for (int at = 0; at < kLanes; ++at)
          halves[half][at] =
              flushed(std::fma(factor, half_of(columns[term].lanes[at], half), halves[half][at]));
      }
    }
    for (int at = 0; at < bytes[target] / 4; ++at) {
      uint32_t& sum = sums[row].lanes[at];
      sum = std::bit_cast<uint32_t>(flushed(float_of(sum) + flushed(halves[0][at] + halves[1][at])));
    }
  }
}

void run_tile(const Instruction& in) {
  if (in.opcode == 0x49 && in.prefix == in.kNone) {  // ldtilecfg and tilerelease
    in.in_memory ? configure(in.address()) : void(configuration = {});
  } else if (in.opcode == 0x49 && in.prefix == in.k66) {  // sttilecfg
    std::memcpy(in.address(), &configuration, sizeof configuration);
  } else if (in.opcode == 0x49) {  // tilezero
    std::fill_n(tile(in.target), kLanes, Line{});
  } else if (in.opcode == 0x4B) {  // tilestored, tileloadd and tileloaddt1
    Line* const lines = tile(in.target);
    const int bytes = configuration.line_bytes[in.target];
    for (int at = 0; at < configuration.lines[in.target]; ++at)
      in.prefix == in.kF3 ? std::memcpy(in.address(at), lines + at, bytes)
                          : std::memcpy(lines + at, in.address(at), bytes);
  } else {
    need(in.opcode == 0x5C && in.prefix == in.kF3, "a known instruction");
    multiply(in.target, in.third, in.second);
  }
}

void on_illegal_instruction(int, siginfo_t*, void* context) {
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  const Instruction in(machine.gregs);
  in.is_evex ? run_vector(in, SavedRegisters(machine.fpregs)) : run_tile(in);
  machine.gregs[REG_RIP] = reinterpret_cast<greg_t>(in.end);
}

void on_fault(int, siginfo_t*, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  need(std::memcmp(reinterpret_cast<void*>(registers[REG_RIP]), "\x0F\xA2", 2) == 0, "valid addresses");
  const unsigned leaf = registers[REG_RAX], part = registers[REG_RCX];
  unsigned eax, ebx, ecx, edx;
  allow_cpuid(1);
  __cpuid_count(leaf, part, eax, ebx, ecx, edx);
  allow_cpuid(0);
  if (leaf == 7 && part == 0) eax = std::max(eax, 1u), edx |= 1 << 22 | 1 << 24 | 1 << 25;
  if (leaf == 7 && part == 1) eax |= 1 << 5;
  registers[REG_RAX] = eax, registers[REG_RBX] = ebx, registers[REG_RCX] = ecx, registers[REG_RDX] = edx;
  registers[REG_RIP] += 2;
}

[[maybe_unused]] const bool is_installed = [] {
  const auto install = next_of<decltype(sigaction)>("sigaction");
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = on_illegal_instruction;
  install(SIGILL, &action, nullptr);
  action.sa_sigaction = on_fault;
  install(SIGSEGV, &action, nullptr);
  need(allow_cpuid(0) == 0, "a processor with the flag cpuid_fault");
  return true;
}();

}  // namespace

// The program can neither take over the two signals nor block them.
extern "C" int sigaction(int signal, const struct sigaction* action, struct sigaction* before) noexcept {
  static const auto next = next_of<decltype(sigaction)>("sigaction");
  return next(signal, signal == SIGILL || signal == SIGSEGV ? nullptr : action, before);
}

extern "C" int pthread_sigmask(int how, const sigset_t* signals, sigset_t* before) noexcept {
  static const auto next = next_of<decltype(pthread_sigmask)>("pthread_sigmask");
  if (!signals) return next(how, nullptr, before);
  sigset_t others = *signals;
  sigdelset(&others, SIGILL);
  sigdelset(&others, SIGSEGV);
  return next(how, &others, before);
}

extern "C" long syscall(long number, ...) noexcept {
  static const auto next = next_of<long(long, ...)>("syscall");
  long given[6];
  va_list list;
  va_start(list, number);
  for (long& value : given) value = va_arg(list, long);
  va_end(list);
  if (number == SYS_arch_prctl && int(given[0]) == kRequestPermission) {
    is_permitted = int(given[1]) == 18;
    return is_permitted ? 0 : -1;
  }
  if (number == SYS_arch_prctl && int(given[0]) == kGetPermission) {
    *reinterpret_cast<long*>(given[1]) = is_permitted ? kTileState : 0;
    return 0;
  }
  return next(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}
