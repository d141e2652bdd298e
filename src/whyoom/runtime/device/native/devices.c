/* Counting, choosing and describing cards; their contexts, streams and graphs. */
#include "library.h"

#include <stdio.h>

#define TOTAL_MEMORY_AT 288 /* in cudaDeviceProp, in every version */
#define UUID_AT 256
#define LEGACY_STREAM 1 /* cudaStreamLegacy, the default stream's other handle */
#define ENDLESS 64 /* PyTorch's allocator sizes its address ranges and limits by the card, so it is shown a larger one */

__thread int device;
static __thread int last_error;
static int visible[MAX_DEVICES], count = -1;
static char has_context[MAX_DEVICES];

int fail(int error) { return last_error = error; }
API int cudaPeekAtLastError(void) { return last_error; }
API int cudaGetLastError(void) { int error = last_error; last_error = 0; return error; }
API int cuGetErrorString(int error, const char **text) {
  *text = error == INVALID_VALUE ? "invalid argument" : "not simulated by whyoom";
  return 0;
}
API int cuGetErrorName(int error, const char **text) { return cuGetErrorString(error, text); }

void *new_handle(void) {
  static uintptr_t last = 0x1000;
  return (void *)__atomic_add_fetch(&last, 16, __ATOMIC_RELAXED);
}

/* As the driver does, this reads CUDA_VISIBLE_DEVICES once, and stops at the first bad entry. */
static int count_devices(void) {
  if (count >= 0 || !state.cards) return state.cards ? count : 0;
  static const char prefix[] = "GPU-00000000-0000-0000-0000-";
  char *rest = getenv("CUDA_VISIBLE_DEVICES"), *end, seen[MAX_DEVICES] = {0};
  int found = 0;
  for (; !rest && found < state.cards; found++) visible[found] = found;
  for (; rest; rest = *end == ',' ? end + 1 : 0) {
    rest += strspn(rest, " ");
    int by_uuid = !strncmp(rest, prefix, sizeof prefix - 1);
    rest += by_uuid * (sizeof prefix - 1);
    long card = strtol(rest, &end, by_uuid ? 16 : 10);
    if (end == rest || card < 0 || card >= state.cards || seen[card]++) break;
    visible[found++] = card;
  }
  return count = found;
}

static int is_valid(int index) { return index >= 0 && index < count_devices(); }

API int whyoom_card(int index) { return visible[index]; }

void open_context(void) {
  if (!has_context[device] && is_valid(device)) has_context[device] = 1, log_event(CONTEXT, device, 0, 0, 0);
}

API int cudaGetDeviceCount(int *out) { return (*out = count_devices()) ? 0 : fail(NO_DEVICE); }
API int cudaGetDevice(int *out) { *out = device; return count_devices() ? 0 : fail(NO_DEVICE); }
API int cudaSetDevice(int index) {
  if (!is_valid(index)) return fail(count_devices() ? INVALID_DEVICE : NO_DEVICE);
  device = index;
  if (state.version >= 12000) open_context();
  return 0;
}
API int cudaDeviceSynchronize(void) { open_context(); return 0; }
API int cudaDriverGetVersion(int *out) { *out = state.version; return 0; }
API int cudaRuntimeGetVersion(int *out) { *out = state.version; return 0; }
API int cudaDeviceCanAccessPeer(int *can) { *can = 0; return 0; }
API int cudaDeviceGetPCIBusId(char *out, int size, int index) {
  snprintf(out, size, "0000:%02X:00.0", visible[index]);
  return 0;
}

static int64_t capacity_for(void *caller) {
  return state.capacity * (!state.strict && is_in(state.allocator_code, caller) ? ENDLESS : 1);
}

static int describe(char *properties, int index, void *caller) {
  if (!is_valid(index)) return fail(INVALID_DEVICE);
  memcpy(properties, state.properties, state.properties_size);
  *(int64_t *)(properties + TOTAL_MEMORY_AT) = capacity_for(caller);
  properties[UUID_AT + 15] = visible[index];
  return 0;
}
API int cudaGetDeviceProperties(char *out, int index) { return describe(out, index, CALLER); }
API int cudaGetDeviceProperties_v2(char *out, int index) { return describe(out, index, CALLER); }
API int cudaDeviceGetAttribute(int *out, unsigned attribute, int index) {
  *out = attribute < 256 ? state.attributes[attribute] : 0;
  return 0;
}

API int cudaMemGetInfo(size_t *free, size_t *total) {
  int64_t left = state.room[device] - state.used[device];
  open_context();
  *total = is_about_to_flush() ? state.capacity : capacity_for(CALLER); /* torch prints it then */
  *free = left < 0 ? 0 : left;
  return 0;
}

/* ---- The same through the driver. A context is its device plus one. ---- */

API int cuInit(void) { return state.cards ? 0 : NO_DEVICE; }
API int cuDriverGetVersion(int *out) { return cudaDriverGetVersion(out); }
API int cuDeviceGetCount(int *out) { *out = count_devices(); return 0; }
API int cuDeviceGet(int *out, int index) { *out = index; return is_valid(index) ? 0 : INVALID_DEVICE; }
API int cuDeviceGetName(char *out, int size) { snprintf(out, size, "%s", state.properties); return 0; }
API int cuDeviceTotalMem_v2(size_t *out) { *out = state.capacity; return 0; }
API int cuDeviceGetAttribute(int *out, unsigned attribute) { return cudaDeviceGetAttribute(out, attribute, 0); }
API int cuMemGetInfo_v2(size_t *free, size_t *total) { return cudaMemGetInfo(free, total); }
API int cuCtxGetDevice(int *out) { *out = device; return 0; }
API int cuCtxGetCurrent(intptr_t *out) { *out = has_context[device] ? device + 1 : 0; return 0; }
API int cuCtxSetCurrent(intptr_t context) { return context ? cudaSetDevice(context - 1) : 0; }
API int cuCtxGetLimit(size_t *out) { *out = 1024; return 0; }
API int cudaDeviceGetLimit(size_t *out) { return cuCtxGetLimit(out); }
API int cuDevicePrimaryCtxRetain(intptr_t *out, int index) {
  int current = device;
  if (!is_valid(index)) return INVALID_DEVICE;
  device = index, open_context(), device = current, *out = index + 1;
  return 0;
}
API int cuDevicePrimaryCtxGetState(int index, unsigned *flags, int *active) {
  *flags = 0, *active = index >= 0 && index < MAX_DEVICES && has_context[index];
  return 0;
}

/* PyTorch's own out-of-memory message asks NVML who holds the card. */
API int nvmlDeviceGetComputeRunningProcesses(void *card, unsigned *processes) { *processes = 0; return 0; }

/* ---- Streams are never behind, and every interval takes a millisecond ---- */

API int cudaDeviceGetStreamPriorityRange(int *least, int *most) { *least = 0, *most = -5; return 0; }
API int cudaStreamGetPriority(void *stream, int *out) { *out = 0; return 0; }
API int cudaEventElapsedTime(float *milliseconds) { *milliseconds = 1; return 0; }
API int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return 0; }
API int cudaStreamAddCallback(void *stream, void (*function)(void *, int, void *), void *data) {
  function(stream, 0, data);
  return 0;
}

/* ---- CUDA graphs: one capture at a time, which every stream joins but the default one. A replay does nothing. ---- */

API int cudaStreamBeginCapture(void) { state.capturing = 1, state.captures++; return 0; }
API int cudaStreamEndCapture(void *stream, void **graph) { state.capturing = 0, *graph = new_handle(); return 0; }
API int cudaStreamIsCapturing(void *stream, int *status) {
  /* PyTorch allocates on the default stream to keep a block out of the graph's pool, as it does a generator's state. */
  *status = state.capturing && (uintptr_t)stream > LEGACY_STREAM;
  return 0;
}
API int cuStreamIsCapturing(void *stream, int *status) { return cudaStreamIsCapturing(stream, status); }
API int cudaStreamGetCaptureInfo(void *stream, int *status, int64_t *id) {
  if (id) *id = state.captures;
  return cudaStreamIsCapturing(stream, status);
}
API int cudaStreamGetCaptureInfo_v2(void *stream, int *status, int64_t *id) {
  return cudaStreamGetCaptureInfo(stream, status, id);
}
API int cudaGraphGetNodes(void *graph, void *nodes, size_t *found) { *found = 1; return 0; }
