// Keeps the tables of the lengths that were transformed last.
#pragma once

#include <list>
#include <memory>

#include "platform/memory_lock.h"

namespace penlight::kernels {

// For each type of plan. One that is larger is made anew for each call.
constexpr int64_t kMostPlanBytes = 4 << 20;
constexpr size_t kMostPlans = 32;

template <class Plan>
std::shared_ptr<const Plan> plan_for(int64_t length) {
  // Never destroyed, since another thread may still be at work when the process exits.
  static constinit std::list<std::pair<int64_t, std::shared_ptr<const Plan>>>* kept = nullptr;
  {
    const auto lock = lock_memory();
    if (!kept) kept = new std::remove_pointer_t<decltype(kept)>;
    for (auto at = kept->begin(); at != kept->end(); ++at) {
      if (at->first != length) continue;
      kept->splice(kept->begin(), *kept, at);
      return at->second;
    }
  }
  const auto plan = std::make_shared<const Plan>(length);
  if (plan->bytes() > kMostPlanBytes) return plan;
  const auto lock = lock_memory();
  kept->emplace_front(length, plan);
  int64_t bytes = 0;
  kept->remove_if([&](const auto& entry) { return (bytes += entry.second->bytes()) > kMostPlanBytes; });
  if (kept->size() > kMostPlans) kept->pop_back();
  return plan;
}

}  // namespace penlight::kernels
