#ifndef RUSHLIGHT_BACKEND_H
#define RUSHLIGHT_BACKEND_H

/* The interface of a backend plug-in: a shared library that adds a type of device. It is C99, and a
 * plug-in links against nothing of rushlight. docs/backends.md explains it.
 *
 * Any function may be called from several threads at once. What a function is given lasts until it
 * returns. None may throw or call Python. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A later version only adds members to the ends of structs, and rushlight goes on serving the
 * earlier ones. */
#define RUSHLIGHT_BACKEND_VERSION 1

/* Null for success. Otherwise the reason, which must last until the thread's next call. */
typedef const char* RushlightError;

/* ---- Kernels ---- */

typedef struct RushlightType {
  const char* element; /* "i1", "u8", "i32", "f32", ... */
  int32_t is_pointer;
  int32_t rank; /* 0 for a scalar. */
  const int64_t* shape;
} RushlightType;

/* A value is defined once, and is an index into RushlightKernel.types. */
typedef struct RushlightValues {
  int32_t count;
  const int32_t* ids;
} RushlightValues;

typedef struct RushlightInstruction RushlightInstruction;

/* Its instructions may use any value that is defined before them, here or in a region around. */
typedef struct RushlightRegion {
  RushlightValues arguments;
  int32_t count;
  const RushlightInstruction* instructions;
  RushlightValues yields;
} RushlightRegion;

struct RushlightInstruction {
  const char* op;
  const char* kind; /* Which "math", "atomic" or "dot" it is; empty for any other op. */
  RushlightValues results;
  RushlightValues operands;
  int32_t attribute_count;
  const int64_t* attributes;
  int32_t region_count;
  const RushlightRegion* regions;
};

typedef struct RushlightKernel {
  const char* name; /* For people. It need be neither unique nor an identifier. */
  int32_t value_count;
  const RushlightType* types;
  RushlightRegion body; /* Its arguments are the parameters. */
  int32_t threads;      /* In each group. 1 for tiles. */
  int64_t shared_bytes; /* For each group, aligned to 16. */
} RushlightKernel;

/* ---- Devices ---- */

enum {
  RUSHLIGHT_THREADS = 0, /* Kernels come as the scalar code that each thread runs. */
  RUSHLIGHT_TILES = 1    /* Kernels come as tile IR. */
};

/* The texts must last as long as the device. */
typedef struct RushlightDeviceInfo {
  const char* name;
  const char* architecture; /* One word. */
  /* All else that compiled kernels depend on, such as the versions of the plug-in and the driver.
   * The kernel cache keeps those of different texts apart. */
  const char* compiler;
  int32_t form; /* RUSHLIGHT_THREADS or RUSHLIGHT_TILES. */
  /* The most threads in a group: 1, or at least 32. Above 1, ops choose the tiles that suit a GPU.
   */
  int32_t group_size;
  /* How many neighbouring threads of a group can shuffle among themselves: a power of two. */
  int32_t warp_size;
  int32_t processors;   /* How many groups keep the device busy. */
  int64_t shared_bytes; /* The most for one group. */
  int64_t memory_bytes;
} RushlightDeviceInfo;

enum { RUSHLIGHT_TO_DEVICE = 0, RUSHLIGHT_TO_HOST = 1, RUSHLIGHT_WITHIN_DEVICE = 2 };

/* ---- Overrides ---- */

typedef struct RushlightTensor {
  void* data;
  const char* dtype; /* "float32", "int64", ... Null for an absent tensor. */
  int32_t rank;
  const int64_t* sizes;
  const int64_t* strides; /* In elements. */
} RushlightTensor;

enum {
  RUSHLIGHT_NONE = 0,
  RUSHLIGHT_TENSOR = 1,   /* `tensors`, of which there is one. */
  RUSHLIGHT_TENSORS = 2,  /* `count` `tensors`. */
  RUSHLIGHT_INTEGER = 3,  /* `integer`, which may be a bool, and `real`. */
  RUSHLIGHT_REAL = 4,     /* `real`. */
  RUSHLIGHT_INTEGERS = 5, /* `count` `integers`. */
  RUSHLIGHT_TEXT = 6      /* `text`, which may name a dtype. */
};

typedef struct RushlightArgument {
  int32_t kind;
  int32_t count;
  const RushlightTensor* tensors;
  const int64_t* integers;
  int64_t integer;
  double real;
  const char* text;
} RushlightArgument;

/* The arguments have been checked and are in the schema's order. The results have been allocated.
 */
typedef struct RushlightCall {
  int32_t argument_count;
  const RushlightArgument* arguments;
  int32_t result_count;
  const RushlightTensor* results;
} RushlightCall;

typedef struct RushlightOverride {
  const char* op; /* As in torch.ops.aten: "mm", "max.dim". */
  /* Gives `stream` the work that fills the results, and sets `*taken` to 1. If it leaves that at 0,
   * rushlight's own kernel runs. */
  RushlightError (*run)(void* device, void* stream, const RushlightCall* call, int32_t* taken);
} RushlightOverride;

/* ---- The plug-in ---- */

/* A stream runs its work in order. The null stream is the default one, which every device has. */
typedef struct RushlightBackend {
  int32_t version;     /* RUSHLIGHT_BACKEND_VERSION */
  int32_t dlpack_type; /* The DLDeviceType that has such addresses, or 0. */

  RushlightError (*count)(int32_t* count);
  /* `*info` comes filled with zeros. The device lasts as long as the process. */
  RushlightError (*open)(int32_t index, RushlightDeviceInfo* info, void** device);

  /* Gives an address that is aligned to 256, or null if there is no room. The host adds to it and
   * kernels access it, but the host never does. */
  RushlightError (*allocate)(void* device, size_t bytes, void** address);
  /* No work that uses it is under way. */
  void (*release)(void* device, void* address);
  /* In order on `stream`. The host's memory is done with on return. */
  RushlightError (*copy)(void* device, void* stream, void* to, const void* from, size_t bytes,
                         int32_t direction);
  RushlightError (*synchronize)(void* device, void* stream);

  /* Calls `write` with `sink` and the bytes of a binary, in any number of pieces. rushlight keeps
   * them in its kernel cache, for `load` in this process and in later ones. */
  RushlightError (*compile)(void* device, const RushlightKernel* kernel,
                            void (*write)(void* sink, const void* bytes, size_t count), void* sink);
  /* The kernel lasts as long as the process. */
  RushlightError (*load)(void* device, const void* binary, size_t bytes, void** kernel);
  /* Starts a group of `threads` for each point of `grid`, whose sizes lie in [1, 2^31). Each
   * argument has the bits of one parameter in its low bytes. */
  RushlightError (*launch)(void* device, void* stream, void* kernel, const int64_t grid[3],
                           int32_t threads, const uint64_t* arguments, int32_t count);

  /* Further streams, and events. Either all six are null, or none is. */
  RushlightError (*create_stream)(void* device, void** stream);
  /* Makes an event that happens when `stream` has done what it has been given so far. */
  RushlightError (*record)(void* device, void* stream, void** event);
  /* Makes later work on `stream` wait for the event. */
  RushlightError (*hold)(void* device, void* stream, void* event);
  /* Sets `*happened`; if `wait` is 1, only once it has. */
  RushlightError (*query)(void* device, void* event, int32_t wait, int32_t* happened);
  /* Between two events that have happened. */
  RushlightError (*elapsed)(void* device, void* start, void* end, double* milliseconds);
  /* It may not have happened yet. */
  void (*release_event)(void* device, void* event);

  int32_t override_count;
  const RushlightOverride* overrides;
} RushlightBackend;

/* The one function that a plug-in exports. The result lasts as long as the process. */
__attribute__((visibility("default"))) const RushlightBackend* rushlight_backend(void);

#ifdef __cplusplus
}
#endif

#endif
