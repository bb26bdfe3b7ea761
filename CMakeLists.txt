cmake_minimum_required(VERSION 3.20)
project(mixfeed LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/mixfeed/_core/*.cpp)

# The same sources make one module for each instruction set, and _core/__init__.py chooses between them.
function(add_core name)
  nanobind_add_module(${name} NOMINSIZE NB_DOMAIN mixfeed_${name} ${sources})
  target_compile_definitions(${name} PRIVATE MIXFEED_MODULE=${name})
  # Fused multiply-adds would round differently on each processor.
  target_compile_options(${name} PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Wextra ${ARGN})
  install(TARGETS ${name} LIBRARY DESTINATION mixfeed/_core)
endfunction()

add_core(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_core(avx2 -mavx2 -mbmi -mbmi2)
endif()
