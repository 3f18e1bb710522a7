// The CTC loss of each sample, and its slopes.
#include "kernels/ctc.h"

#include <cmath>

#include "core/thread_pool.h"
#include "python/kernels/reducing.h"

namespace penlight {
namespace {

using Lengths = std::vector<int64_t>;

// Each sample's labels, unless a length or a label is out of range.
std::optional<std::vector<Lengths>> labels_of(const Array& log_probs, const Dense& targets,
                                              const Lengths& steps, const Lengths& lengths, int64_t blank) {
  if (log_probs.dim() != 3 || log_probs.numel() == 0 || std::ssize(steps) != log_probs.size(1) ||
      steps.size() != lengths.size())
    return {};
  const auto is_class = [&](int64_t label) { return 0 <= label && label < log_probs.size(2); };
  const bool padded = targets.dim() == 2 && targets.size(0) == log_probs.size(1);
  if (!is_class(blank) || (!padded && targets.dim() != 1)) return {};
  std::vector<Lengths> labels;
  for (int64_t sample = 0, start = 0; sample < std::ssize(steps); ++sample) {
    const int64_t length = lengths[sample], room = padded ? targets.size(1) : targets.size(0) - start;
    if (steps[sample] < 0 || steps[sample] > log_probs.size(0) || length < 0 || length > room) return {};
    const int64_t* first = targets.data<int64_t>() + start;
    if (!std::ranges::all_of(labels.emplace_back(first, first + length), is_class)) return {};
    start += padded ? room : length;
  }
  return labels;
}

template <bool kSlopes>
Maybe<Array> ctc(const Dense& log_probs, const Dense& targets, const Lengths& steps, const Lengths& lengths,
                 int64_t blank, bool zero_infinity) {
  const auto labels = labels_of(log_probs, targets, steps, lengths, blank);
  if (!labels) return kDeclined;
  const int64_t samples = log_probs.size(1), classes = log_probs.size(2);
  const Array result = Array::zeros(kSlopes ? log_probs.sizes : Dims{samples}, log_probs.dtype);
  const ReleaseGil unlocked(log_probs.numel() * 8);
  with_real_type(log_probs.dtype, [&]<class T>(T) {
    parallel_chunks(samples, [&](int64_t sample) {
      const kernels::Transcript transcript{(*labels)[sample], blank, steps[sample], classes,
                                           samples * classes};
      const T* own = log_probs.data<T>() + sample * classes;
      if constexpr (kSlopes) {
        kernels::ctc_slopes<T>(transcript, own, zero_infinity ? 0 : NAN, result.data<T>() + sample * classes);
      } else {
        const double loss = kernels::ctc_loss(transcript, own);
        result.data<T>()[sample] = zero_infinity && loss == INFINITY ? 0 : loss;
      }
    });
  });
  return result;
}

const Bindings bindings{bind<ctc<false>>("ctc_losses"), bind<ctc<true>>("ctc_slopes")};

}  // namespace
}  // namespace penlight
