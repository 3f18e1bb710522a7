#include "platform/topology.h"

#include <cstdio>
#include <set>
#include <string>

namespace penlight::platform {

int physical_cores(std::string_view folder, const std::vector<int64_t>& processors) {
  std::set<int64_t> first_siblings;
  for (int64_t first : processors) {
    const std::string path =
        std::string(folder) + "/cpu" + std::to_string(first) + "/topology/thread_siblings_list";
    if (std::FILE* file = std::fopen(path.c_str(), "r")) {
      if (int listed; std::fscanf(file, "%d", &listed) == 1) first = listed;
      std::fclose(file);
    }
    first_siblings.insert(first);
  }
  return first_siblings.size();
}

}  // namespace penlight::platform
