#include "buffer.hpp"

#include <algorithm>
#include <new>
#include <vector>

namespace mixfeed {
namespace {

constexpr std::align_val_t alignment{64};

// A sanitizer must see each buffer's true end, and its death.
#ifdef MIXFEED_SANITIZE
constexpr size_t most_blocks_kept = 0;
#else
constexpr size_t most_blocks_kept = 16;
#endif
constexpr size_t largest_block_kept = 256 << 20;

struct Block {
  void* memory;
  size_t capacity;
};

// This thread's free blocks, from the smallest to the largest.
struct Pool {
  std::vector<Block> blocks;

  Pool() { blocks.reserve(most_blocks_kept); }
  ~Pool() {
    for (Block block : blocks) operator delete(block.memory, alignment);
  }
  auto first_with(size_t capacity) {
    return std::find_if(blocks.begin(), blocks.end(), [=](Block block) { return block.capacity >= capacity; });
  }
};

thread_local Pool pool;

}  // namespace

Buffer::Buffer(size_t size) {
  size += slack;
  if (auto block = pool.first_with(size); block != pool.blocks.end()) {
    memory_ = block->memory;
    capacity_ = block->capacity;
    pool.blocks.erase(block);
    return;
  }
  // The new block takes the place of one that proved too small, so the pool holds no more than was ever used at once.
  if (!pool.blocks.empty()) {
    operator delete(pool.blocks.back().memory, alignment);
    pool.blocks.pop_back();
  }
  capacity_ = most_blocks_kept ? size + size / 8 : size;
  memory_ = operator new(capacity_, alignment);
}

Buffer::~Buffer() {
  if (!memory_) return;
  if (pool.blocks.size() == most_blocks_kept || capacity_ > largest_block_kept) {
    operator delete(memory_, alignment);
  } else {
    pool.blocks.insert(pool.first_with(capacity_), {memory_, capacity_});
  }
}

}  // namespace mixfeed
