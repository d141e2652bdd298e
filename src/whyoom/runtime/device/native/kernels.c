/* Kernels, which never run. Of those that are not PyTorch's, Python hears the name and the memory that they are given. */
#include "library.h"

#define MOST_ARGUMENTS 64
#define SLOTS 65536 /* for kernels that were launched */

struct dim3 { unsigned x, y, z; };
struct shape { struct dim3 grid, block; size_t shared; };
struct kernel { const void *function; const char *name; };

static struct kernel *kernels;
static size_t registered;
static const void *launched[SLOTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

API void *__cudaRegisterFatBinary(void *binary) { return binary; }
API void __cudaRegisterFunction(void *binary, const void *function, char *device_function, const char *name) {
  pthread_mutex_lock(&lock);
  if (registered % 4096 == 0 && !(kernels = realloc(kernels, (registered + 4096) * sizeof *kernels))) abort();
  kernels[registered++] = (struct kernel){function, name};
  pthread_mutex_unlock(&lock);
}
API int __cudaGetKernel(const void **out, const void *function) { *out = function; return 0; }

API const char *whyoom_kernel_name(const void *function) {
  const char *name = 0;
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < registered; i++)
    if (kernels[i].function == function) name = kernels[i].name;
  pthread_mutex_unlock(&lock);
  return name;
}

static int is_first_launch(const void *function, int on) {
  const char *key = (const char *)function + ((uintptr_t)on << 56);
  for (size_t tries = 0, at = (uintptr_t)function / 16; tries < SLOTS; tries++, at++) {
    const void *found = 0;
    if (__atomic_compare_exchange_n(&launched[at % SLOTS], &found, key, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return 1;
    if (found == key) return 0;
  }
  return 1;
}

static int is_on_stack(const void *address, const void *below) {
  static __thread char *top;
  if (!top) {
    pthread_attr_t attributes;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, (void **)&top, &size), pthread_attr_destroy(&attributes);
    top += size;
  }
  return address > below && (char *)address + sizeof(void *) <= top;
}

/* Nothing says how many arguments there are. But the compiler lists the addresses of variables on the caller's stack,
 * so the list ends no later than its first entry that is not one. */
static void log_pointers(void **arguments) {
  void *here = &here, *value;
  for (int i = 0; i < MOST_ARGUMENTS && is_on_stack(arguments + i, here) && is_on_stack(arguments[i], here); i++) {
    memcpy(&value, arguments[i], sizeof value);
    if (is_on_device(value)) log_event(TOUCHED, device, (int64_t)value, 0, 0);
  }
}

/* What the driver checks, against the card's attributes. An empty grid passes, since a stand-in count may have made it. */
enum limit { THREADS_PER_BLOCK = 1, BLOCK_X = 2, GRID_X = 5, SHARED_PER_BLOCK = 97 };

static int exceeds(struct dim3 size, enum limit first) {
  const uint32_t *most = (uint32_t *)state.attributes + first;
  return size.x > most[0] || size.y > most[1] || size.z > most[2];
}

static int is_too_large(struct shape shape) {
  return exceeds(shape.grid, GRID_X) || exceeds(shape.block, BLOCK_X) ||
         (int64_t)shape.block.x * shape.block.y * shape.block.z > state.attributes[THREADS_PER_BLOCK] ||
         shape.shared > (size_t)state.attributes[SHARED_PER_BLOCK];
}

/* `kernel<<<grid, block>>>(...)` pushes its shape, and the kernel's stub pops it. Its arguments may launch in between. */
#define DEEPEST 8
static __thread struct { struct shape shape; void *stream; } pushed[DEEPEST];
static __thread unsigned depth;

API int __cudaPushCallConfiguration(struct dim3 grid, struct dim3 block, size_t shared, void *stream) {
  pushed[depth % DEEPEST].shape = (struct shape){grid, block, shared}, pushed[depth++ % DEEPEST].stream = stream;
  return 0;
}
API int __cudaPopCallConfiguration(struct dim3 *grid, struct dim3 *block, size_t *shared, void **stream) {
  struct shape shape = pushed[--depth % DEEPEST].shape;
  *grid = shape.grid, *block = shape.block, *shared = shape.shared, *stream = pushed[depth % DEEPEST].stream;
  return 0;
}

static int launch(const void *function, struct shape shape, void **arguments) {
  if (is_too_large(shape)) return fail(INVALID_CONFIGURATION);
  if (is_pytorch((void *)function)) return 0;
  open_context(), state.launches++;
  if (is_first_launch(function, device)) {
    ask_python("first-launch", (int64_t[]){(int64_t)function});
    log_event(LAUNCHED, device, (int64_t)function, 0, 0);
  }
  log_pointers(arguments);
  return 0;
}

#define LAUNCH(name) \
  API int name(const void *function, struct dim3 grid, struct dim3 block, void **arguments, size_t shared) { \
    return launch(function, (struct shape){grid, block, shared}, arguments); \
  }
LAUNCH(cudaLaunchKernel) LAUNCH(__cudaLaunchKernel) LAUNCH(cudaLaunchCooperativeKernel)
API int cudaLaunchKernelExC(struct shape *shape, const void *function, void **arguments) { return launch(function, *shape, arguments); }

static int launch_by_driver(const unsigned *sizes, void **arguments, void *caller) {
  struct shape shape = {{sizes[0], sizes[1], sizes[2]}, {sizes[3], sizes[4], sizes[5]}, sizes[6]};
  if (is_too_large(shape)) return INVALID_VALUE;
  if (!is_pytorch(caller)) log_pointers(arguments);
  return 0;
}
#define LAUNCH_BY_DRIVER(name) \
  API int name(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
               unsigned shared, void *stream, void **arguments) { \
    return launch_by_driver((unsigned[]){gx, gy, gz, bx, by, bz, shared}, arguments, CALLER); \
  }
LAUNCH_BY_DRIVER(cuLaunchKernel) LAUNCH_BY_DRIVER(cuLaunchCooperativeKernel)
API int cuLaunchKernelEx(unsigned *sizes, void *function, void **arguments) { return launch_by_driver(sizes, arguments, CALLER); }

/* ---- What host code asks about a kernel. CUB picks its tuning by the architecture that it was built for. ---- */

#define THREADS 1024
#define REGISTERS 32

API int cudaFuncGetAttributes(void *out) {
  struct { size_t shared, constant, local; int threads, registers, ptx, binary, cache_mode, most_dynamic_shared, carveout; }
  attributes = {0, 0, 0, THREADS, REGISTERS, state.architecture, state.architecture, 0, 49152, 0};
  memcpy(out, &attributes, sizeof attributes - sizeof(int)); /* less the padding: this much is the same in all versions */
  return 0;
}
API int cuFuncGetAttribute(int *out, int attribute) { *out = attribute == 0 ? THREADS : attribute == 4 ? REGISTERS : 0; return 0; }

#define OCCUPANCY(name) API int name(int *out) { *out = 2; return 0; }
OCCUPANCY(cudaOccupancyMaxActiveBlocksPerMultiprocessor) OCCUPANCY(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)
OCCUPANCY(cuOccupancyMaxActiveBlocksPerMultiprocessor) OCCUPANCY(cuOccupancyMaxActiveClusters)
