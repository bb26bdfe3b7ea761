cmake_minimum_required(VERSION 3.24)

set(compiler_help "mixfeed compiles a C++ core, and needs GCC 11 or Clang 14, or later. On Debian or Ubuntu, run \
`apt-get install g++`; on Fedora, `dnf install gcc-c++`; on macOS, `xcode-select --install`. To choose among several, \
set the environment variable CXX.")
# Under pip, CXX defaults to the command that built Python, whether or not this machine has it.
string(REGEX MATCH "[^ ]+" compiler_names "$ENV{CXX}")
if(NOT compiler_names)
  set(compiler_names c++ g++ clang++)
endif()
find_program(compiler NAMES ${compiler_names} NO_CACHE NO_CMAKE_SYSTEM_PATH)
if(NOT compiler AND NOT CMAKE_CXX_COMPILER AND NOT EXISTS "$ENV{CXX}")
  message(FATAL_ERROR "No C++ compiler was found (looked for ${compiler_names}). ${compiler_help}")
endif()

project(mixfeed LANGUAGES CXX)

if((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
   OR (CMAKE_CXX_COMPILER_ID MATCHES "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14))
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is too old, at ${CMAKE_CXX_COMPILER_VERSION}. ${compiler_help}")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python's headers were not found. On Debian or Ubuntu, run `apt-get install python3-dev`; on \
Fedora, `dnf install python3-devel`.")
endif()
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/mixfeed/_core/*.cpp)

# The same sources make one module for each instruction set, and _core/__init__.py chooses between them.
function(add_core name)
  # Files are untrusted, so the stack keeps whatever protection the compiler gives it.
  nanobind_add_module(${name} NOMINSIZE PROTECT_STACK NB_SUPPRESS_WARNINGS NB_DOMAIN mixfeed_${name} ${sources})
  target_compile_definitions(${name} PRIVATE MIXFEED_MODULE=${name})
  # Fused multiply-adds would round differently on each processor.
  target_compile_options(${name} PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Wextra ${ARGN})
  install(TARGETS ${name} LIBRARY DESTINATION mixfeed/_core)
endfunction()

add_core(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_core(avx2 -mavx2 -mbmi -mbmi2)
endif()
