// Draws from discrete distributions.
#pragma once

#include "kernels/random/twister.h"

namespace penlight::kernels {

// `low` plus a number under `span`, where a span of 0 stands for 2^64. `wide` takes two words for each.
void draw_integers(Twister& twister, std::span<int64_t> out, int64_t low, uint64_t span, bool wide);

void draw_permutation(Twister& twister, std::span<int64_t> out);

// `rate` is not negative.
double next_poisson(Twister& twister, double rate);

// A count is rounded down, and a probability is taken to be from 0 to 1. NaN and infinity are passed on.
double next_binomial(Twister& twister, double count, double probability);

// Indices into `weights`, which are finite, not negative and not all zero. Without replacement, `out` is no
// longer than they are.
void choose_with_replacement(Twister& twister, std::span<const double> weights, std::span<int64_t> out);
void choose_without_replacement(Twister& twister, std::span<const double> weights, std::span<int64_t> out);

}  // namespace penlight::kernels
