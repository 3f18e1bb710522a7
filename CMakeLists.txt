cmake_minimum_required(VERSION 3.20)
project(penlight LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

if(MSVC OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "penlight's kernels need the vector extensions of GCC or clang; see docs/install.md")
endif()

# tools/wheels.py names the Python of another system, which cannot be run here.
add_library(python INTERFACE)
if(CMAKE_CROSSCOMPILING AND TARGET_PYTHON_HEADERS)
  target_include_directories(python SYSTEM INTERFACE ${TARGET_PYTHON_HEADERS})
  target_link_libraries(python INTERFACE ${TARGET_PYTHON_LIBRARY})
  if(APPLE)
    target_link_options(python INTERFACE LINKER:-undefined,dynamic_lookup)
    set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)  # zig's linker crashes on -bundle, and Python loads either
  endif()
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  if(Python_SOABI MATCHES "^cp(ython-)?[0-9]+t")
    message(FATAL_ERROR "penlight needs a Python that has the GIL, and this one is free-threaded")
  endif()
  target_link_libraries(python INTERFACE Python::Module)
  set(TARGET_PYTHON_SUFFIX .${Python_SOABI}$<IF:$<PLATFORM_ID:Windows>,.pyd,.so>)
endif()

function(add_extension name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${name}${TARGET_PYTHON_SUFFIX})
  target_link_libraries(${name} PRIVATE python)
  install(TARGETS ${name} DESTINATION penlight)
endfunction()

find_package(Threads REQUIRED)

# Kernels call fma() by name. Contraction stays off so that two paths through one formula give the same bits.
add_compile_options(-Wall -Wextra -Wno-psabi -Wno-missing-field-initializers
                    -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fwrapv -fopenmp-simd)
# Vectors have no && or ||, so their conditions are joined by & and |.
add_compile_options($<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-bitwise-conditional-parentheses>)
include_directories(csrc)

# Functions that nothing calls stay out of the modules.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options($<IF:$<PLATFORM_ID:Darwin>,LINKER:-dead_strip,LINKER:--gc-sections>)

option(PENLIGHT_SANITIZE "Build with AddressSanitizer and UBSan, as `make sanitize` does" OFF)
if(PENLIGHT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

option(PENLIGHT_EMULATES_BF16 "Test the kernels for BF16 instructions on AVX2, slowly" OFF)
add_compile_definitions($<$<BOOL:${PENLIGHT_EMULATES_BF16}>:PENLIGHT_EMULATES_BF16>)

if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(CMAKE_SYSTEM_PROCESSOR ${CMAKE_OSX_ARCHITECTURES})
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(all_isas baseline avx2 avx512)
  set(intrinsics <immintrin.h>)
else()
  set(all_isas baseline)
  add_compile_options(-fsigned-char)  # or under clang a comparison of bytes would widen to 255, and not to -1
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  list(APPEND intrinsics csrc/kernels/gcc11.h)
endif()
set(PENLIGHT_ISAS "${all_isas}" CACHE STRING "The instruction sets to build kernels for")
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)

file(GLOB_RECURSE common_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/runtime/*.cpp csrc/python/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS csrc/kernels/*.cpp)

set(PENLIGHT_PLATFORM ${CMAKE_SYSTEM_NAME} CACHE STRING "Whose code in csrc/platform to use; Darwin's runs on Linux too")
set(Linux_sources posix/common.cpp linux/system.cpp linux/leases.cpp)
set(Darwin_sources posix/common.cpp posix/macos.cpp)
set(Windows_sources windows/system.cpp windows/mappings.cpp)
if(NOT ${PENLIGHT_PLATFORM}_sources)
  message(FATAL_ERROR "penlight runs on Linux, macOS and Windows, and not on ${PENLIGHT_PLATFORM}")
endif()
set(platform_sources memory_lock.cpp topology.cpp ${${PENLIGHT_PLATFORM}_sources})
list(TRANSFORM platform_sources PREPEND ${CMAKE_SOURCE_DIR}/csrc/platform/)
list(APPEND common_sources ${platform_sources})
add_compile_definitions($<$<PLATFORM_ID:Windows>:NOMINMAX> $<$<PLATFORM_ID:Windows>:WIN32_LEAN_AND_MEAN>)

# Parsing these once, not once a file, saves a third of the build.
set(slow_headers <algorithm> <array> <atomic> <cmath> <complex> <functional> <memory> <optional> <span> <string>
                 <vector>)

# On Linux a library can call back into the module that loads it, so the modules share one copy of the common code.
list(LENGTH PENLIGHT_ISAS isa_count)
option(PENLIGHT_SHARES_CODE "Keep one copy of the common code for all instruction sets" ON)
if(PENLIGHT_SHARES_CODE AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND isa_count GREATER 1)
  file(GLOB core_sources CONFIGURE_DEPENDS csrc/core/*.cpp)
  set_source_files_properties(${core_sources} ${platform_sources} PROPERTIES COMPILE_OPTIONS -fvisibility=default
                              SKIP_PRECOMPILE_HEADERS ON)  # clang refuses one made with another visibility
  set(kernel_visibility -fvisibility=default)
  add_compile_options(-fno-semantic-interposition -fno-plt)
  add_link_options(LINKER:-Bsymbolic LINKER:--version-script=${CMAKE_SOURCE_DIR}/csrc/exports.map)
  set(CMAKE_INSTALL_RPATH $ORIGIN)
  add_library(common SHARED ${common_sources})
  set_target_properties(common PROPERTIES OUTPUT_NAME penlight SUFFIX .so.0)  # which Python takes for no module
  install(TARGETS common DESTINATION penlight)
else()
  add_library(common OBJECT ${common_sources})
endif()
target_link_libraries(common PRIVATE python Threads::Threads)
target_precompile_headers(common PRIVATE ${slow_headers})

# Each instruction set gets an extension module of its own, so the linker can never hand an inline function that was
# compiled for a wide set to code that runs on a narrow one. `_cpu` tells Python which module to import.
foreach(isa IN LISTS PENLIGHT_ISAS)
  add_extension(_C_${isa} ${kernel_sources} csrc/entry.cpp)
  target_compile_options(_C_${isa} PRIVATE ${${isa}_flags} ${kernel_visibility})
  target_precompile_headers(_C_${isa} PRIVATE ${slow_headers} ${intrinsics})
  set_property(SOURCE csrc/entry.cpp APPEND PROPERTY COMPILE_DEFINITIONS
               $<$<STREQUAL:$<TARGET_PROPERTY:NAME>,_C_${isa}>:PENLIGHT_ENTRY=PyInit__C_${isa}>)
  target_link_libraries(_C_${isa} PRIVATE common Threads::Threads)
endforeach()

add_extension(_cpu csrc/cpu.cpp)
