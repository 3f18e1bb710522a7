// The kernel calls of one run of a program, to be made again on other values of the same geometry. A tape
// knows memory, not tensors: views cost nothing, and what follows from constants alone is not on it.
#pragma once

#include <functional>
#include <vector>

#include "core/array.h"

namespace penlight {

class Tape {
 public:
  // A stretch of memory that steps write or read.
  struct Slot {
    enum Kind { Given, Constant, Arena, Fresh, Made } kind;
    int64_t bytes;
    int64_t at = 0;  // the number of a given array, or the offset in the arena
    std::shared_ptr<Buffer> constant;
  };

  struct Operand : Geometry {
    int slot;
    int64_t offset;  // in bytes
    DType dtype;
  };

  // It gets the operands, those that it writes first. False means that it cannot do these values.
  using Kernel = std::function<bool(std::span<Array>)>;

  struct Step {
    // One that `Makes` its results allocates them itself. A `Foreign` one needs the caller's language.
    enum Kind { Writes, Makes, Foreign } kind;
    std::vector<Operand> operands;
    size_t results;
    Kernel kernel;
    std::vector<int> last_uses;
  };

  // Drops the steps that the outputs do not need, and lays the other slots out in one arena.
  Tape(std::vector<Slot> slots, std::vector<Step> steps, std::vector<Operand> outputs);

  std::span<const Step> steps() const { return steps_; }
  std::span<const Operand> outputs() const { return outputs_; }
  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t elements() const { return elements_; }  // of all operands: a measure of the work
  int64_t constant_bytes() const;

  class Run {
   public:
    Run(const Tape& tape, std::span<const Array> given);
    bool make(const Step& step);
    Array array(const Operand& operand);

   private:
    const Tape& tape_;
    const std::span<const Array> given_;
    const std::shared_ptr<Buffer> arena_;
    std::vector<std::shared_ptr<Buffer>> own_;  // by slot
    std::vector<Array> operands_;
  };

 private:
  void drop_dead_steps();
  void plan_memory();

  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<Operand> outputs_;
  int64_t arena_bytes_ = 0, elements_ = 0;
};

}  // namespace penlight
