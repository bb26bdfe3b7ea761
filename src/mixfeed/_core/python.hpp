// What the bindings share.
#pragma once

#include <Python.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <unistd.h>

#include <exception>
#include <span>

namespace mixfeed {

namespace nb = nanobind;

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<T> span_of(const Vector<T>& array) {
  return {array.data(), array.size()};
}

// Runs `work` without the GIL.
template <class Work>
void without_gil(Work&& work) {
  PyThreadState* state = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  // At exit, Python before 3.14 ends a daemon thread that asks for the GIL by unwinding its stack. That would abort the
  // process in nanobind's frames, so the thread waits here instead, as it does from 3.14.
  struct Guard {
    bool is_back = false;
    ~Guard() {
      while (!is_back) pause();
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.is_back = true;
  if (failure) std::rethrow_exception(failure);
}

void bind_program(nb::module_& module);
void bind_jpeg(nb::module_& module);
void bind_png(nb::module_& module);

}  // namespace mixfeed
