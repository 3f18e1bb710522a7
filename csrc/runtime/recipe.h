// Work that has been put off so that it can be done in one pass: perhaps a head, such as a convolution, and
// then elementwise steps on values of one shape. Running it changes none of its inputs, so it can be tried
// again.
#pragma once

#include "kernels/finish.h"
#include "runtime/chain.h"

namespace penlight {
class Recorder;
}

namespace penlight::runtime {

// A kernel whose result is a matrix in memory, with the dimension `inner` for its columns.
struct Head {
  std::vector<Array> inputs;
  int inner;
  int64_t work;
  bool takes_finish;
  // Writes a result, finished and then visited. Null stands for neither, and only then is it sure to succeed.
  // It holds no array, so that a tape can give it others.
  std::function<bool(std::span<const Array> inputs, const Array& result, const kernels::Finish* finish,
                     const BlockVisitor* then)>
      run;
};

struct Recipe {
  std::optional<Head> head;  // it computes the first value
  std::vector<Value> values;
  std::vector<Step> steps;

  // Writes each computed value whose array has memory. The last must.
  void run() const;
  // Comes before run().
  void add_to(Recorder& recorder) const;
};

}  // namespace penlight::runtime
