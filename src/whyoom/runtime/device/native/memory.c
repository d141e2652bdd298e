/* Device memory, which is only addresses, and the requests that PyTorch's allocator serves from it. */
#include "library.h"

#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

#define GRANULE (2 << 20)
/* Beyond all that a process can map, so the range costs nothing, is never reused, and faults as a real one does. */
#define LOWEST (1ull << 57)
#define HIGHEST (1ull << 62)

enum owner { SEGMENT, BLOCK, OTHER_CODE, OTHER_PROCESS, PINNED, SHARED_WITH_HOST };
struct region { char *start; size_t size; int device; enum owner owner; };

static void *regions;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread size_t asking; /* what PyTorch's allocator has been asked for, while it looks for a block */
static __thread int was_refused; /* for that block */

int is_on_device(const void *address) { return (uintptr_t)address - LOWEST < HIGHEST - LOWEST; }

static int order(const void *left, const void *right) {
  const struct region *a = left, *b = right;
  return a->start + a->size <= b->start ? -1 : b->start + b->size <= a->start;
}

static void *enter(void *start, size_t size, enum owner owner) {
  struct region *region = malloc(sizeof *region);
  *region = (struct region){start, size ? size : 1, device, owner};
  pthread_mutex_lock(&lock);
  tsearch(region, &regions, order);
  pthread_mutex_unlock(&lock);
  return start;
}

/* The region around an address, with no start if there is none. */
static struct region look_up(const void *address, int remove) {
  struct region wanted = {(char *)address, 1}, found = {0};
  pthread_mutex_lock(&lock);
  struct region **node = tfind(&wanted, &regions, order), *held = node ? *node : 0;
  if (held) found = *held;
  if (held && remove) tdelete(held, &regions, order), free(held);
  pthread_mutex_unlock(&lock);
  return found;
}

static void *new_addresses(size_t size) {
  static uintptr_t next = HIGHEST;
  return (void *)__atomic_sub_fetch(&next, (size / GRANULE + 1) * GRANULE, __ATOMIC_RELAXED);
}

static int charge(int on, size_t size) {
  if (size > LOWEST >> 8 || (state.strict && state.used[on] + (int64_t)size > state.room[on])) return 0;
  __atomic_add_fetch(&state.used[on], size, __ATOMIC_RELAXED);
  return 1;
}

static void refund(int on, size_t size) { __atomic_sub_fetch(&state.used[on], size, __ATOMIC_RELAXED); }

/* ---- PyTorch's allocator. Python points its `allocate` here, and fills in the three functions. ---- */

struct data_ptr { void *words[4]; };
struct stream { int64_t device, id; };
API struct {
  struct data_ptr (*allocate)(void *allocator, size_t size);
  struct stream (*current_stream)(int8_t device);
  void (*report)(void *address, int64_t size, size_t allocated, size_t reserved, uint16_t place);
} whyoom_torch;

API struct data_ptr whyoom_allocate(void *allocator, size_t size) {
  asking = size, was_refused = 0;
  struct data_ptr block = whyoom_torch.allocate(allocator, size);
  asking = 0;
  return block;
}

/* After a refusal, which leaves `whyoom_allocate` by an exception. */
API size_t whyoom_refused(void) { size_t size = asking; asking = 0; return size; }

static void log_block(int on, void *address, size_t size) {
  log_event(ALLOCATED, on, (int64_t)address, size, whyoom_torch.current_stream(on).id);
}

/* c10::reportMemoryUsageToProfiler, which the allocator calls for each block that it hands out or takes back. */
API void report(void *, int64_t, size_t, size_t, uint16_t) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report(void *address, int64_t size, size_t allocated, size_t reserved, uint16_t place) {
  if (!whyoom_torch.report) return;
  if (is_on_device(address) && size > 0) log_block(place >> 8, address, asking ? asking : (size_t)size);
  if (is_on_device(address) && size < 0) log_event(FREED, place >> 8, (int64_t)address, 0, 0);
  whyoom_torch.report(address, size, allocated, reserved, place);
}

/* ---- Taking and giving back ---- */

/* A card without end still refuses once when it is full. The allocator then flushes its cache and asks again, so the
   job's own counters are a real card's up to the first failure. For a private pool it would not ask again. */
static int must_flush_first(size_t size) {
  static int has_overflowed;
  if (state.strict || state.captures || has_overflowed || !asking) return 0;
  if (state.used[device] + (int64_t)size <= state.room[device]) return 0;
  has_overflowed = was_refused;
  return was_refused = !was_refused;
}

int is_about_to_flush(void) { return asking && was_refused; }

static int take(void **out, size_t size, enum owner owner) {
  open_context();
  if (!size) return *out = 0, 0;
  if ((owner == SEGMENT && must_flush_first(size)) || !charge(device, size)) return fail(OUT_OF_MEMORY);
  *out = enter(new_addresses(size), size, owner);
  if (owner == BLOCK) log_block(device, *out, size);
  log_event(owner == OTHER_CODE ? OUTSIDE : GREW, device, size, 0, 0);
  return 0;
}

API int cudaMalloc(void **out, size_t size) {
  return take(out, size, !is_in(state.allocator_code, CALLER) ? OTHER_CODE : state.uncached ? BLOCK : SEGMENT);
}
API int cudaMallocAsync(void **out, size_t size) {
  return take(out, size, is_in(state.allocator_code, CALLER) ? BLOCK : OTHER_CODE);
}
API int cuMemAlloc_v2(void **out, size_t size) { return take(out, size, OTHER_CODE); }

static int map_on_host(void **out, size_t size, enum owner owner) {
  open_context();
  void *start = mmap(0, size + !size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return fail(OUT_OF_MEMORY);
  *out = enter(start, size, owner);
  return 0;
}
API int cudaHostAlloc(void **out, size_t size) { return map_on_host(out, size, PINNED); }
API int cudaMallocHost(void **out, size_t size) { return map_on_host(out, size, PINNED); }
API int cudaMallocManaged(void **out, size_t size) {
  int error = map_on_host(out, size, SHARED_WITH_HOST);
  if (!error) log_event(MANAGED, device, size, 0, 0);
  return error;
}
API int cudaHostRegister(void *start, size_t size) { open_context(), enter(start, size, PINNED); return 0; }
API int cudaHostUnregister(void *start) { look_up(start, 1); return 0; }
API int cudaHostGetDevicePointer(void **out, void *host) { *out = host; return 0; }

API int cudaFree(void *address) {
  struct region region = look_up(address, 1);
  if (!address) open_context();
  if (!region.start || region.owner == OTHER_PROCESS) return 0;
  if (region.owner == SHARED_WITH_HOST) log_event(MANAGED, region.device, -region.size, 0, 0);
  if (!is_on_device(address)) return munmap(region.start, region.size);
  refund(region.device, region.size);
  if (region.owner == OTHER_CODE) log_event(OUTSIDE, region.device, -region.size, 0, 0);
  else log_event(region.owner == BLOCK ? FREED : RELEASED, region.device, (int64_t)address, asking > 0, 0);
  return 0;
}
API int cudaFreeAsync(void *address) { return cudaFree(address); }
API int cudaFreeHost(void *address) { return cudaFree(address); }
API int cuMemFree_v2(void *address) { return cudaFree(address); }

API int cudaPointerGetAttributes(int64_t *out, void *address) {
  struct region region = look_up(address, 0);
  int64_t type = is_on_device(address) ? 2 : !region.start ? 0 : region.owner == PINNED ? 1 : 3;
  out[0] = type | (int64_t)region.device << 32, out[1] = type ? (int64_t)address : 0, out[2] = type == 2 ? 0 : (int64_t)address;
  return 0;
}
API int cuPointerGetAttribute(void **out, int attribute, void *address) {
  if (attribute != 3) return INVALID_VALUE; /* only the address as the device sees it, which launchers ask for */
  *out = address;
  return 0;
}

/* ---- Expandable segments. A handle is its size plus its device, plus one if it is not the allocator's. ---- */

API int cuMemGetAllocationGranularity(size_t *out) { *out = GRANULE; return 0; }
API int cuMemAddressReserve(void **out, size_t size) { *out = enter(new_addresses(size), size, SEGMENT); return 0; }
API int cuMemAddressFree(void *address) { look_up(address, 1); return 0; }
API int cuMemCreate(size_t *handle, size_t size) {
  int is_foreign = !is_in(state.allocator_code, CALLER);
  if (!charge(device, size)) return OUT_OF_MEMORY;
  *handle = size + 2 * device + is_foreign;
  log_event(is_foreign ? OUTSIDE : GREW, device, size, 0, 0);
  return 0;
}
API int cuMemUnmap(void *address) {
  if (is_in(state.allocator_code, CALLER)) log_event(RELEASED, look_up(address, 0).device, (int64_t)address, asking > 0, 0);
  return 0;
}
API int cuMemRelease(size_t handle) {
  size_t size = handle / GRANULE * GRANULE, on = handle % GRANULE / 2;
  refund(on, size);
  if (handle % 2) log_event(OUTSIDE, on, -size, 0, 0);
  return 0;
}

/* ---- Between processes. A handle holds the segment's place and size, and the receiver is not charged. ---- */

struct ipc_handle { size_t size; void *start; int64_t process; char unused[40]; };

API int cudaIpcGetMemHandle(struct ipc_handle *out, void *address) {
  struct region region = look_up(address, 0);
  *out = (struct ipc_handle){region.size, region.start, getpid()};
  return 0;
}
API int cudaIpcOpenMemHandle(void **out, struct ipc_handle handle) {
  open_context();
  *out = enter(new_addresses(handle.size), handle.size, OTHER_PROCESS);
  return 0;
}
API int cudaIpcCloseMemHandle(void *address) { return cudaFree(address); }

/* ---- Copies. Python has the values, if anything does. ---- */

static int copy(void *to, const void *from, size_t size, void *caller) {
  int64_t arguments[] = {(int64_t)to, (int64_t)from, size, !is_pytorch(caller)};
  if (!is_on_device(to) && !is_on_device(from)) memmove(to, from, size);
  else if (!is_on_device(to)) ask_python("download", arguments);
  else if (!is_on_device(from) && ask_python("upload", arguments) == 1) log_event(UPLOADED, device, (int64_t)to, 0, 0);
  else if (!is_pytorch(caller)) log_event(TOUCHED, device, (int64_t)to, 0, 0);
  return 0;
}
API int cudaMemcpy(void *to, const void *from, size_t size) { return copy(to, from, size, CALLER); }
API int cudaMemcpyAsync(void *to, const void *from, size_t size) { return copy(to, from, size, CALLER); }
API int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return copy(to, from, size, CALLER); }
API int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { return copy(to, from, size, CALLER); }
API int cudaMemcpyFromSymbol(void *to, const void *symbol, size_t size) { return copy(to, (void *)LOWEST, size, CALLER); }
API int cudaGetSymbolAddress(void **out) { *out = (void *)LOWEST; return 0; }
