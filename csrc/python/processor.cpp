// What benchmarks and tests ask about cores and instructions.
#include "core/simulation.h"
#include "kernels/extensions.h"
#include "platform/topology.h"
#include "python/bind.h"

namespace penlight {
namespace {

// Returns the seconds that the ideal cores have saved this thread since the last call.
double simulate_cores(bool enabled) {
  simulation::is_on = enabled;
  return std::exchange(simulation::saved_seconds, 0);
}

std::tuple<bool, bool, bool> extensions() {
  return {kernels::has_byte_dots(), kernels::has_bfloat16_dots(), kernels::has_matrix_tiles()};
}

// 0 for none, 1 for VNNI and BF16, and 2 for AMX too.
int64_t allow_extensions(int64_t level) {
  return int64_t(kernels::allow_extensions(kernels::Allowed(std::clamp<int64_t>(level, 0, 2))));
}

const Bindings bindings{bind<simulate_cores>("simulate_cores"),
                        bind<platform::physical_cores>("physical_cores"), bind<extensions>("extensions"),
                        bind<allow_extensions>("allow_extensions")};

}  // namespace
}  // namespace penlight
