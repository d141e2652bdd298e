/* A CUDA device that keeps books and computes nothing.
 *
 * Preloaded under a CUDA build of PyTorch, it answers for the driver, the runtime and the closed libraries. PyTorch's
 * own allocator and host code run, launches return at once, and what bears on memory is logged for Python to read.
 * It uses no CUDA header: library.py, which mirrors the structures here, supplies all that differs between versions. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)
#define MAX_DEVICES 64

enum status { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONFIGURATION = 9, NO_DEVICE = 100, INVALID_DEVICE = 101,
              NOT_FOUND = 500 };

enum kind {
  ALLOCATED, /* a block: address, bytes asked for, stream */
  FREED,     /* address */
  GREW,      /* the allocator took more from the driver */
  RELEASED,  /* it gave some back: address, whether it was short of memory */
  CONTEXT,
  OUTSIDE,   /* bytes that other code took, or gave back if below zero */
  MANAGED,   /* the same for managed memory */
  LAUNCHED,  /* a kernel that is not PyTorch's, for the first time: its host function */
  TOUCHED,   /* code other than PyTorch's may have written here: address */
  UPLOADED,  /* Python kept the bytes that were copied here: address */
  UNKNOWN,   /* a call that has no answer here: its name, or else the address of its code */
};

struct event { int64_t kind, device, a, b, c; };
struct range { uintptr_t start, end; };

/* Shared with Python. */
struct shared {
  int64_t logged;    /* events so far */
  int64_t notable;   /* the same, up to the last one that was not FREED */
  int64_t capturing; /* a CUDA graph */
  int64_t launches;  /* by code other than PyTorch's */
  int64_t captures;  /* the id of the latest; not 0 once there is any private pool */
  int64_t cards;     /* 0 until Python has described them */
  int64_t capacity;
  int64_t strict;    /* requests fail when the card is full; otherwise it has no end */
  int64_t uncached;  /* PyTorch asks the driver for each tensor */
  int64_t version, architecture, properties_size;
  int64_t workspace; /* for the next plan of cuDNN's */
  int64_t optional;  /* whether there is also a plan without one */
  struct range allocator_code, torch_code;
  int64_t room[MAX_DEVICES], used[MAX_DEVICES];
  int32_t attributes[256];
  char properties[1032];
  struct event *log;
  /* It takes the GIL, so it is never called under the allocator's lock. */
  int (*ask_python)(const char *call, int64_t *arguments);
};

API extern struct shared whyoom_state;
#define state whyoom_state
extern __thread int device;

void log_event(enum kind kind, int on, int64_t a, int64_t b, int64_t c);
int ask_python(const char *call, int64_t *arguments);
int fail(int error);
void open_context(void);
int is_on_device(const void *address);
void *new_handle(void);
int is_about_to_flush(void);

static inline int is_in(struct range range, void *code) { return (uintptr_t)code - range.start < range.end - range.start; }
static inline int is_pytorch(void *code) { return is_in(state.torch_code, code) || is_in(state.allocator_code, code); }

/* The four sections of calls.txt. */
#define SUCCEED(name) API int name(void) { return 0; }
#define HANDLE(name) API int name(void **out) { open_context(); *out = new_handle(); return 0; }
#define UNKNOWN_CALL(name) API int name(void) { log_event(UNKNOWN, device, (int64_t)#name, 0, 0); return 801; }
/* Whatever its signature, a call's integers and pointers are among these words. */
#define WORDS(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15), \
                 f(16), f(17), f(18), f(19)
#define PARAMETER(n) int64_t word##n
#define ARGUMENT(n) word##n
#define PYTHON(name) API int name(WORDS(PARAMETER)) { return ask_python(#name, (int64_t[]){WORDS(ARGUMENT)}); }
