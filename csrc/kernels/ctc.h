// Connectionist temporal classification, summed in float64. T is float or double.
#pragma once

#include <cstdint>
#include <span>

namespace penlight::kernels {

// One sample. Its labels and the blank are among the classes.
struct Transcript {
  std::span<const int64_t> labels;
  int64_t blank, steps, classes;
  int64_t stride;  // from one step's classes to the next's
};

// Minus the log-probability of the labels.
template <class T>
double ctc_loss(const Transcript& transcript, const T* log_probs);

// Each class's probability less its share of the alignments, or `if_impossible` if there are none.
template <class T>
void ctc_slopes(const Transcript& transcript, const T* log_probs, T if_impossible, T* slopes);

}  // namespace penlight::kernels
