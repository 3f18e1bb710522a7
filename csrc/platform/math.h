// Where the C libraries' mathematics differs.
#pragma once

#include <cmath>

#ifdef __APPLE__
extern "C" double lgamma_r(double, int*);
#endif

namespace penlight::platform {

// Outside Windows, std::lgamma writes the sign to a global variable, which threads would race on.
inline double log_gamma(double x) {
#ifdef _WIN32
  return std::lgamma(x);
#else
  int sign;
  return lgamma_r(x, &sign);
#endif
}

}  // namespace penlight::platform
