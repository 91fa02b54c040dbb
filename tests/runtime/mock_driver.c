// A CUDA driver that prints its calls. The function named by $FAILING returns $STATUS.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef size_t Handle;

enum { DEVICE = 3, CONTEXT = 11, MODULE = 12, FUNCTION = 13, GRAPH = 14, OBJECT = 15 };

static int status_of(const char* function) {
  return strcmp(function, getenv("FAILING")) ? 0 : atoi(getenv("STATUS"));
}

#define LOGGED(format, ...) \
  (dprintf(1, "%s " format "\n", __func__, ##__VA_ARGS__), status_of(__func__))

int cuGetErrorName(int status, const char** text) {
  *text = status == 917 ? "CUDA_ERROR_STREAM_DETACHED" : NULL;
  return !*text;
}

int cuGetErrorString(int status, const char** text) {
  *text = status == 917 ? "the stream is detached" : NULL;
  return !*text;
}

int cuDriverGetVersion(int* version) {
  *version = VERSION;
  return status_of(__func__);
}

// NVRTC calls it for the driver's cache of compiled code, and goes on without.
int cuInit(unsigned flags) {
  (void)LOGGED("%u", flags);
  return 100;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = DEVICE;
  return LOGGED("%d", ordinal);
}

int cuCtxGetDevice(int* device) {
  *device = DEVICE;
  return status_of(__func__);
}

int cuDeviceGetAttribute(int* value, int name, int device) {
  enum { MAJOR = 75, MINOR = 76 };
  *value = name == MAJOR ? 8 : name == MINOR ? 6 : 1;
  return device == DEVICE ? status_of(__func__) : 101;
}

int cuStreamGetCtx(Handle stream, Handle* context) {
  *context = CONTEXT;
  return LOGGED("%zu", stream);
}

int cuCtxPushCurrent_v2(Handle context) { return LOGGED("%zu", context); }

int cuCtxPopCurrent_v2(Handle* context) {
  *context = CONTEXT;
  return LOGGED("");
}

int cuModuleLoadData(Handle* module, const char* image) {
  *module = MODULE;
  return LOGGED("%.3s", image + 1);
}

int cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  *function = FUNCTION;
  return LOGGED("%zu %s", module, name);
}

int cuStreamIsCapturing(Handle stream, int* status) {
  *status = atoi(getenv("CAPTURE"));
  return LOGGED("%zu", stream);
}

#if VERSION >= 12030
int cuStreamGetCaptureInfo_v3(Handle stream, int* status, void* id, Handle* graph, void* nodes,
                              void* edges, void* count) {
  *status = 1;
  *graph = GRAPH;
  return LOGGED("%zu", stream);
}
#endif

int cuUserObjectCreate(Handle* object, void* held, void (*release)(void*), unsigned count,
                       unsigned flags) {
  *object = OBJECT;
  release(held);
  return LOGGED("%u %u", count, flags);
}

int cuGraphRetainUserObject(Handle graph, Handle object, unsigned count, unsigned flags) {
  return LOGGED("%zu %zu %u %u", graph, object, count, flags);
}

int cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, Handle stream, size_t** arguments, Handle extra) {
  const size_t* words = arguments[0];
  return LOGGED("%zu grid=%u,%u,%u block=%u,%u,%u shared=%u stream=%zu words=%zu,%zu,%zu extra=%zu",
                function, gx, gy, gz, bx, by, bz, shared, stream, words[0], words[1], words[2], extra);
}
