// Working memory that each thread keeps between uses, since fresh pages cost as much as the work done in them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace mixfeed {

// Uninitialised bytes, aligned to 64. Vector code may read and write `slack` bytes past the end.
class Buffer {
 public:
  static constexpr size_t slack = 64;

  Buffer() = default;
  explicit Buffer(size_t size);
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  template <class T = uint8_t>
  T* data() const {
    return static_cast<T*>(memory_);
  }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(capacity_, other.capacity_);
  }

  void* memory_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace mixfeed
