// Runs a kernel's threads on the host: as coroutines, or with REAL_THREADS all at once.

#include <sched.h>
#include <ucontext.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

struct Dim { unsigned x, y; };
__thread Dim threadIdx, blockIdx;
__thread char (*block_memory)[];
Dim blockDim, gridDim;

namespace {

struct Barrier { std::atomic<unsigned> arrived{0}, round{0}; };
struct Warp { Barrier barrier; std::atomic<long long> lanes[2][32]; };

struct Block {
  Block(Dim index, long bytes) : index(index), memory(bytes, -1), warps(blockDim.x / 32 + 1) {}
  Dim index;
  std::vector<char> memory;
  std::vector<Warp> warps;
  Barrier barrier;
};

__thread Block* block;
void (*kernel)(void**);
void** arguments;

void enter(Block* mine, unsigned thread) {
  block = mine, blockIdx = mine->index, threadIdx = {thread, 0};
  block_memory = (char (*)[])mine->memory.data();
}

#ifdef REAL_THREADS

void wait_for(Barrier& barrier, unsigned round, std::memory_order order) {
  while (barrier.round.load(order) == round) sched_yield();
}

bool run(std::vector<std::unique_ptr<Block>>& blocks) {
  std::vector<std::thread> threads;
  for (auto& mine : blocks)
    for (unsigned thread = 0; thread < blockDim.x; ++thread)
      threads.emplace_back([&mine, thread] { enter(mine.get(), thread), kernel(arguments); });
  for (auto& thread : threads) thread.join();
  return true;
}

#else

struct Fiber { ucontext_t context; Barrier* barrier; unsigned round; bool done; char stack[1 << 16]; };
Fiber fibers[1024];
ucontext_t scheduler;

void wait_for(Barrier& barrier, unsigned round, std::memory_order) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.barrier = &barrier, fiber.round = round;
  swapcontext(&fiber.context, &scheduler);
}

// Fails if threads wait for others that never come.
bool run(std::vector<std::unique_ptr<Block>>& blocks) {
  for (auto& mine : blocks) {
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
      Fiber& fiber = fibers[thread];
      getcontext(&fiber.context);
      fiber.context.uc_stack = {.ss_sp = fiber.stack, .ss_size = sizeof fiber.stack};
      fiber.context.uc_link = &scheduler, fiber.barrier = nullptr, fiber.done = false;
      makecontext(&fiber.context, [] { kernel(arguments), fibers[threadIdx.x].done = true; }, 0);
    }
    for (unsigned left = blockDim.x; left;) {
      bool moved = false;
      for (unsigned thread = 0; thread < blockDim.x; ++thread) {
        Fiber& fiber = fibers[thread];
        if (fiber.done || (fiber.barrier && fiber.barrier->round == fiber.round)) continue;
        enter(mine.get(), thread);
        swapcontext(&scheduler, &fiber.context);
        moved = true, left -= fiber.done;
      }
      if (!moved) return false;
    }
  }
  return true;
}

#endif

// Only a barrier that `orders` memory hides a race from the thread sanitizer, which ignores fences.
void meet(Barrier& barrier, unsigned count, bool orders) {
  const auto order = orders ? std::memory_order_seq_cst : std::memory_order_relaxed;
  const unsigned round = barrier.round.load(std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_acq_rel);
  if (barrier.arrived.fetch_add(1, order) + 1 < count) {
    wait_for(barrier, round, order);
  } else {
    barrier.arrived.store(0, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_acq_rel);
    barrier.round.store(round + 1, order);
  }
  std::atomic_thread_fence(std::memory_order_acq_rel);
}

}  // namespace

void __syncthreads() { meet(block->barrier, blockDim.x, true); }

// As on a card, a shuffle needs the whole warp but promises nothing about memory.
long long exchange(long long bits, int distance) {
  const unsigned lane = threadIdx.x % 32;
  Warp& warp = block->warps[threadIdx.x / 32];
  auto& lanes = warp.lanes[warp.barrier.round.load(std::memory_order_relaxed) % 2];
  lanes[lane].store(bits, std::memory_order_relaxed);
  meet(warp.barrier, 32, false);
  return lanes[lane ^ distance].load(std::memory_order_relaxed);
}

void atomicAdd(double* address, double value) {
  std::atomic_ref(*address).fetch_add(value, std::memory_order_relaxed);
}

extern "C" bool launch(void (*entry)(void**), void** values, unsigned x, unsigned y,
                       unsigned threads, long shared_bytes) {
  kernel = entry, arguments = values, gridDim = {x, y}, blockDim = {threads, 1};
  std::vector<std::unique_ptr<Block>> blocks;
  for (unsigned number = x * y; number--;)
    blocks.push_back(std::make_unique<Block>(Dim{number % x, number / x}, shared_bytes));
  return run(blocks);
}
