# Compiles with the clang that PyPI's ziglang brings, which has the C library of every system. ZIG_TARGET names one,
# such as aarch64-linux-musl. Without it this builds on Windows for Windows, whose own compiler has no vector extensions.
if(NOT ZIG_TARGET)
  set(ZIG_TARGET x86_64-windows-gnu)
else()
  string(REGEX MATCH "^([a-z0-9_]+)-([a-z]+)" _ ${ZIG_TARGET})
  set(system_linux Linux)
  set(system_macos Darwin)
  set(system_windows Windows)
  set(CMAKE_SYSTEM_NAME ${system_${CMAKE_MATCH_2}})
  set(CMAKE_SYSTEM_PROCESSOR ${CMAKE_MATCH_1})
endif()

set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES Python_EXECUTABLE)
if(CMAKE_SYSTEM_NAME)
  list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG_TARGET)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -c "import ziglang; print(ziglang.__path__[0], end='')"
                OUTPUT_VARIABLE zig_folder COMMAND_ERROR_IS_FATAL ANY)
find_program(ZIG zig PATHS ${zig_folder} NO_DEFAULT_PATH REQUIRED)

set(CMAKE_CXX_COMPILER ${ZIG} c++ -target ${ZIG_TARGET})
set(CMAKE_CXX_FLAGS_INIT "-g0")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-s")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
set(CMAKE_INSTALL_NAME_TOOL true)  # no module has a name to rewrite
set(PENLIGHT_SHARES_CODE OFF CACHE BOOL "")  # zig gives each library its own C++ runtime, so exceptions cannot cross
