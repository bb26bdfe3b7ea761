cmake_minimum_required(VERSION 3.24)
find_program(CMAKE_CXX_COMPILER clang++ REQUIRED DOC "libFuzzer comes with Clang")
project(mixfeed_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(JPEG REQUIRED)

set(core ${CMAKE_CURRENT_SOURCE_DIR}/../../src/mixfeed/_core)
file(GLOB sources CONFIGURE_DEPENDS *.cpp ${core}/jpeg/*.cpp ${core}/png/*.cpp)
list(FILTER sources EXCLUDE REGEX "/bind[^/]*$")
list(APPEND sources ${core}/runs.cpp)

# What the parsers only call is built once, and does not guide the search.
file(GLOB support CONFIGURE_DEPENDS ${core}/buffer.cpp ${core}/convolve*.cpp ${core}/copy.cpp ${core}/window.cpp)
add_compile_options(-O1 -gline-tables-only -Wall -Wextra -ffp-contract=off)
add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
add_compile_definitions(MIXFEED_SANITIZE _GLIBCXX_ASSERTIONS)
add_library(support OBJECT ${support})
target_compile_options(support PRIVATE -O0)

function(add_fuzzer name)
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${core}/..)
  # Tracing comparisons would slow the pixel loops several times over, and the seeds hold all the magic numbers.
  target_compile_options(${name} PRIVATE -fsanitize=fuzzer -fno-sanitize-coverage=trace-cmp ${ARGN})
  target_link_options(${name} PRIVATE -fsanitize=address,undefined,fuzzer)
  target_link_libraries(${name} PRIVATE support JPEG::JPEG)
endfunction()

add_fuzzer(portable)
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }" can_run_avx2)
if(can_run_avx2)
  add_fuzzer(avx2 -mavx2 -mbmi -mbmi2)
endif()
