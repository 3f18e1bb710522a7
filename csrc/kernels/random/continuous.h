// Draws from continuous distributions. T is float or double.
#pragma once

#include "kernels/random/twister.h"

namespace penlight::kernels {

// In [low, high), unless the two are equal.
template <class T>
void draw_uniform(Twister& twister, std::span<T> out, T low, T high);

// Normal numbers come in groups of this many. If the last group is incomplete, a whole new one is drawn that
// ends where `out` ends; `skip_remainder` says whether draws for the incomplete one are used up first.
constexpr int kNormalGroup = 16;

template <class T>
void draw_normal(Twister& twister, std::span<T> out, double mean, double deviation, bool skip_remainder);

// One standard normal number. They are made in pairs, and the twister keeps the second.
double next_normal(Twister& twister);

// One number from the exponential distribution of rate 1.
double next_exponential(Twister& twister);

// The logarithm of a gamma number of rate 1, which a small shape cannot underflow. NaN for a negative shape.
double next_log_gamma(Twister& twister, double shape);

}  // namespace penlight::kernels
