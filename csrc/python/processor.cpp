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

std::tuple<bool, bool> extensions() { return {kernels::has_byte_dots(), kernels::has_bfloat16_dots()}; }

const Bindings bindings{bind<simulate_cores>("simulate_cores"),
                        bind<platform::physical_cores>("physical_cores"), bind<extensions>("extensions"),
                        bind<kernels::allow_extensions>("allow_extensions")};

}  // namespace
}  // namespace penlight
