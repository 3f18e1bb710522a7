// Writes a tape while a thread runs a program. A value *varies* if it follows from the inputs. Kernels that
// can be replayed add themselves. Any other look at a value that varies is a *miss*, and the caller must then
// discard what came of it.
#pragma once

#include <unordered_map>
#include <utility>

#include "core/tape.h"

namespace penlight {

class Recorder : public std::enable_shared_from_this<Recorder> {
 public:
  // Sets this thread's recorder for a scope. A kernel that is on the tape runs with none.
  class Use {
   public:
    explicit Use(Recorder* recorder) : before_(std::exchange(current, recorder)) {}
    Use(const Use&) = delete;
    ~Use() { current = before_; }

   private:
    Recorder* before_;
  };

  static inline thread_local constinit Recorder* current = nullptr;

  // For code that is about to branch on values, or compute with them, off the tape.
  static void look_at(const Array& array) {
    if (current && current->varies(array)) current->has_missed = true;
  }

  // An array that each run of the tape is given, in this order. The slot is its own span of memory, or with
  // `is_state` its whole buffer, which other state may share.
  void add_given(const Array& array, bool is_state, bool varies);

  bool varies(const Array& array) const;
  bool knows(const Array& array) const { return homes_.contains(array.buffer.get()); }

  // Comes before a kernel that Writes, and after any other. The results are the first operands.
  void add(Tape::Step::Kind kind, std::span<const Array> operands, size_t results, Tape::Kernel kernel);

  // Nothing if the run cannot be replayed.
  std::optional<Tape> finish(std::span<const Array> outputs);

  bool has_missed = false, is_spoilt = false;
  bool is_vouched_for = false;  // whether the code that is running puts all that it does on the tape
  int64_t epoch = 0;            // storages born before it are the program's own

 private:
  struct Home {
    std::weak_ptr<Buffer> buffer;  // which also keeps its address from being used again
    int slot;
    const char* start;
    bool varies;
    uint64_t writes;
  };

  int new_slot(Tape::Slot slot);
  void adopt(const Array& array, Tape::Slot::Kind kind, bool varies);
  void start_from_present_values(const Array& array);
  Tape::Operand operand(const Array& array);

  std::unordered_map<const Buffer*, Home> homes_;
  std::vector<Tape::Slot> slots_;
  std::vector<Tape::Step> steps_;
  int64_t given_ = 0;
};

// Runs a kernel that writes its first operand, and puts it on the tape if there is one. It must hold no
// array.
template <class Kernel>
void perform(std::span<const Array> operands, const Kernel& kernel) {
  Recorder* const recorder = Recorder::current;
  if (!recorder) return kernel(operands);
  recorder->add(Tape::Step::Writes, operands, 1, [kernel](std::span<Array> arrays) {
    kernel(arrays);
    return true;
  });
  const Recorder::Use none(nullptr);
  kernel(operands);
}

}  // namespace penlight
