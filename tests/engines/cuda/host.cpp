// Runs a kernel's threads on the host: as coroutines, or with REAL_THREADS all at once.

#include <sched.h>
#include <setjmp.h>
#include <ucontext.h>

#include <atomic>
#include <cstdlib>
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

struct Copy { char* to; const char* from; int bytes; };

struct Block {
  Block(Dim index, long bytes)
      : index(index), memory(bytes, -1), warps(blockDim.x / 32 + 1), copies(blockDim.x) {}
  Dim index;
  std::vector<char> memory;
  std::vector<Warp> warps;
  std::vector<std::vector<Copy>> copies;  // those that each thread has started
  Barrier barrier;
};

using Blocks = std::vector<std::unique_ptr<Block>>;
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

void before_look() { sched_yield(); }

bool run(Blocks& blocks) {
  std::vector<std::thread> threads;
  for (auto& mine : blocks)
    for (unsigned thread = 0; thread < blockDim.x; ++thread)
      threads.emplace_back([&mine, thread] { enter(mine.get(), thread), kernel(arguments); });
  for (auto& thread : threads) thread.join();
  return true;
}

#else

struct Fiber {
  jmp_buf place;
  Barrier* barrier = nullptr;
  unsigned round, looks = 0;  // looks at a team's counter since the last barrier
  bool started = false, done = false;
  char stack[1 << 16];
};
Fiber* fiber;
jmp_buf scheduler;

// Unlike swapcontext, these jumps make no system call.
void pause_fiber() {
  if (!_setjmp(fiber->place)) _longjmp(scheduler, 1);
}

void resume_fiber() {
  if (_setjmp(scheduler)) return;
  if (fiber->started) _longjmp(fiber->place, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber->stack, .ss_size = sizeof fiber->stack};
  makecontext(&context, [] { kernel(arguments), fiber->done = true, pause_fiber(); }, 0);
  fiber->started = true;
  setcontext(&context);
}

void wait_for(Barrier& barrier, unsigned round, std::memory_order) {
  fiber->barrier = &barrier, fiber->round = round, fiber->looks = 0;
  pause_fiber();
}

void before_look() {
  if (fiber->looks++) pause_fiber();
}

// Run a block's threads until each has ended or waits. Return whether any got further.
bool advance(Block* mine, Fiber* fibers, long& left) {
  bool any = false;
  for (bool moved = true; moved; any |= moved) {
    moved = false;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
      fiber = fibers + thread;
      if (fiber->done || (fiber->barrier && fiber->barrier->round == fiber->round)) continue;
      const unsigned looks = fiber->looks;
      enter(mine, thread), resume_fiber();
      const bool only_looked = looks > 1 && fiber->looks == looks + 1 && !fiber->done;
      moved |= !only_looked, left -= fiber->done;
    }
  }
  return any;
}

// Each block gets as far ahead of the others as it can, which is the worst case for a team.
// Fails if threads wait for others that never come.
bool run(Blocks& blocks) {
  long left = blocks.size() * blockDim.x;
  const std::unique_ptr<Fiber[]> fibers(new Fiber[left]);
  for (int idle_rounds = 0; left; ++idle_rounds) {
    for (unsigned number = 0; number < blocks.size(); ++number)
      if (advance(blocks[number].get(), &fibers[number * blockDim.x], left)) idle_rounds = 0;
    if (idle_rounds > 1000) return false;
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

void release_add(unsigned* counter) {
  std::atomic_ref(*counter).fetch_add(1, std::memory_order_release);
}

unsigned acquire(const unsigned* counter) {
  before_look();
  return std::atomic_ref(*(unsigned*)counter).load(std::memory_order_acquire);
}

// A card may copy at any time until the wait, so both ends are touched now and then.
void start_async_copy(unsigned target, const char* source, int bytes) {
  if (target % bytes || (unsigned long)source % bytes) abort();
  const Copy copy{*block_memory + target, source, bytes};
  memcpy(copy.to, copy.from, bytes), memset(copy.to, -1, bytes);
  block->copies[threadIdx.x].push_back(copy);
}

void finish_async_copies() {
  for (const Copy& copy : block->copies[threadIdx.x]) memcpy(copy.to, copy.from, copy.bytes);
  block->copies[threadIdx.x].clear();
}

// Blocks run at most `together` at a time, the last ones first.
extern "C" bool launch(void (*entry)(void**), void** values, unsigned count, unsigned together,
                       unsigned threads, long shared_bytes) {
  kernel = entry, arguments = values, gridDim = {count, 1}, blockDim = {threads, 1};
  while (count) {
    Blocks blocks;
    while (count && blocks.size() < together)
      blocks.push_back(std::make_unique<Block>(Dim{--count, 0}, shared_bytes));
    if (!run(blocks)) return false;
  }
  return true;
}
