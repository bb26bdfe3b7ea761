#include "python.hpp"

#define EXPANDED_MODULE(name, variable) NB_MODULE(name, variable)

EXPANDED_MODULE(MIXFEED_MODULE, module) {
  nanobind::set_leak_warnings(false);  // a daemon thread may still hold a program at exit
  module.def("can_run_avx2", [] {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
  });
  mixfeed::bind_program(module);
  mixfeed::bind_jpeg(module);
  mixfeed::bind_png(module);
}
