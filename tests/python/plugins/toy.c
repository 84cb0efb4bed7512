/* Two devices with the host's memory, one override and no compiler. TOY_FAULT names a mistake for
 * the plug-in to make. */

#include <rushlight/backend.h>
#include <stdlib.h>
#include <string.h>

static int has_fault(const char* name) {
  const char* chosen = getenv("TOY_FAULT");
  return chosen != NULL && strcmp(chosen, name) == 0;
}

static RushlightError failing(const char* name) { return has_fault(name) ? "it is a toy" : NULL; }

static RushlightError count(int32_t* result) {
  *result = 2;
  return failing("count");
}

static RushlightError open_device(int32_t index, RushlightDeviceInfo* info, void** device) {
  *info = (RushlightDeviceInfo){"toy", "none", "1", RUSHLIGHT_THREADS, 1, 1, 1, 0, 1 << 30};
  if (has_fault("warp_size")) info->warp_size = 3;
  if (has_fault("nameless")) info->name = NULL;
  return failing("open");
}

static RushlightError allocate(void* device, size_t bytes, void** address) {
  if (has_fault("misaligned")) {
    *address = (void*)8;
  } else if (bytes > 1 << 30 || posix_memalign(address, 256, bytes) != 0) {
    *address = NULL;
  }
  return NULL;
}

static void release(void* device, void* address) {
  if (!has_fault("misaligned")) free(address);
}

static RushlightError copy(void* device, void* stream, void* to, const void* from, size_t bytes,
                           int32_t direction) {
  memcpy(to, from, bytes);
  return failing("copy");
}

static RushlightError synchronize(void* device, void* stream) { return NULL; }

static RushlightError compile(void* device, const RushlightKernel* kernel,
                              void (*write)(void*, const void*, size_t), void* sink) {
  return getenv("TOY_FAULT") == NULL ? "it has no compiler" : NULL;
}

static RushlightError load(void* device, const void* binary, size_t bytes, void** kernel) {
  return failing("load");
}

static RushlightError launch(void* device, void* stream, void* kernel, const int64_t grid[3],
                             int32_t threads, const uint64_t* arguments, int32_t argument_count) {
  if (has_fault("crash")) abort();
  return failing("launch");
}

static RushlightError create_stream(void* device, void** stream) { return NULL; }

static float* element(const RushlightTensor* matrix, int64_t row, int64_t column) {
  return (float*)matrix->data + row * matrix->strides[0] + column * matrix->strides[1];
}

static RushlightError multiply(void* device, void* stream, const RushlightCall* call,
                               int32_t* taken) {
  const RushlightTensor* a = call->arguments[0].tensors;
  const RushlightTensor* b = call->arguments[1].tensors;
  if (strcmp(a->dtype, "float32") != 0) return NULL;
  for (int64_t i = 0; i < a->sizes[0]; ++i) {
    for (int64_t j = 0; j < b->sizes[1]; ++j) {
      float sum = 0;
      for (int64_t k = 0; k < a->sizes[1]; ++k) sum += *element(a, i, k) * *element(b, k, j);
      *element(&call->results[0], i, j) = sum;
    }
  }
  *taken = 1;
  return failing("override");
}

const RushlightBackend* rushlight_backend(void) {
  static RushlightOverride overrides[] = {{"mm", multiply}};
  static RushlightBackend table = {.version = RUSHLIGHT_BACKEND_VERSION,
                                   .count = count,
                                   .open = open_device,
                                   .allocate = allocate,
                                   .release = release,
                                   .copy = copy,
                                   .synchronize = synchronize,
                                   .compile = compile,
                                   .load = load,
                                   .launch = launch,
                                   .override_count = 1,
                                   .overrides = overrides};
  if (has_fault("version")) table.version = 99;
  if (has_fault("null_entries")) table.copy = NULL, table.launch = NULL;
  if (has_fault("some_streams")) table.create_stream = create_stream;
  if (has_fault("dlpack")) table.dlpack_type = 2;
  if (has_fault("null_override")) overrides[0].run = NULL;
  if (has_fault("unknown_op")) overrides[0].op = "frobnicate";
  if (has_fault("composed_op")) overrides[0].op = "contiguous";
  if (has_fault("view_op")) overrides[0].op = "permute";
  return has_fault("null_table") ? NULL : &table;
}
