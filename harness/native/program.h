// Runs a launch program, which gpu/program.py has laid out as bytes.
//
// An instruction is a block of parameters, and the patches that put one call's addresses into it.
// The block is copied to the stack first, so a program has no state for an interrupt or another
// thread to leave half written.
#pragma once
#include <pthread.h>
#include <stdint.h>
#include <string.h>

enum { MOST_ADDRESSES = 40, MOST_PARAMETERS = 24, MOST_BLOCK_BYTES = 8192, STREAM_SLOTS = 61 };

// The structs up to `Matmul` mirror gpu/program.py. Every member takes 8 bytes.
typedef struct {
  int64_t instructions, hazards_made, hazards_suffered;
} Program;

typedef struct {
  int64_t is_cublaslt, patches, block_bytes;
} Instruction;

enum { POINTER, TENSOR_MAP, FACTOR };
typedef struct {
  int64_t kind, at, source, offset;
  uint64_t type, rank, sizes[5], strides[4], box[2], swizzle, promotion;  // of a tensor map
} Patch;

typedef struct {
  void* function;
  int64_t grid, threads, shared_bytes, cluster, dependent, parameters, starts[MOST_PARAMETERS];
} Kernel;

typedef struct {
  void *handle, *description, *layouts[4], *matrices[4], *workspace;
  int64_t workspace_bytes, algorithm[8];
  double factors[2];  // each holds a float in its first half
  struct {
    int64_t attribute;  // of the description, or 0
    void* value;
  } pointers[3];
} Matmul;

// CUlaunchAttribute and CUlaunchConfig.
typedef struct {
  int id;
  _Alignas(8) unsigned value[16];
} LaunchAttribute;
enum { CLUSTER_DIMENSION = 4, PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
} LaunchConfig;

// Python finds these in the libraries that it has loaded, so that we link to none.
static struct {
  int (*launch)(const LaunchConfig*, void* function, void** parameters, void** extra);
  int (*encode)(void* map, int type, uint32_t rank, void* address, const uint64_t* sizes,
                const uint64_t* strides, const uint32_t* box, const uint32_t* steps, int interleave,
                int swizzle, int promotion, int fill);
  int (*current_context)(void**);
  int (*stream_context)(void* stream, void**);
  int (*capture_info)(void* stream, int* status, uint64_t* id, void** graph, void*** last_nodes,
                      size_t* count);
} driver;
static struct {
  int (*set_attribute)(void* description, int attribute, const void* value, size_t bytes);
  int (*matmul)(void* handle, void* description, const void* alpha, void* a, void* a_layout,
                void* b, void* b_layout, const void* beta, void* c, void* c_layout, void* d,
                void* d_layout, const void* algorithm, void* workspace, size_t workspace_bytes,
                void* stream);
} cublaslt;

typedef struct {
  uint64_t addresses[MOST_ADDRESSES], workspace;
  float factors[2];  // alpha and beta
  void* stream;
} Call;

static int apply(const Patch* patch, const Call* call, char* block) {
  char* at = block + patch->at;
  if (patch->kind == FACTOR) return memcpy(at, &call->factors[patch->source], sizeof(float)), 0;
  const uint64_t base = patch->source < 0 ? call->workspace : call->addresses[patch->source];
  void* address = (void*)(base + patch->offset);
  if (patch->kind == POINTER) return memcpy(at, &address, sizeof(address)), 0;
  const uint32_t box[5] = {patch->box[0], patch->box[1], 1, 1, 1}, steps[5] = {1, 1, 1, 1, 1};
  return driver.encode(at, patch->type, patch->rank, address, patch->sizes, patch->strides, box,
                       steps, 0, patch->swizzle, patch->promotion, 0);
}

static int launch_kernel(Kernel* kernel, void* stream, int may_start_early) {
  LaunchAttribute attributes[2];
  LaunchConfig config = {
      {kernel->grid, 1, 1}, {kernel->threads, 1, 1}, kernel->shared_bytes, stream, attributes, 0};
  if (kernel->cluster > 1)
    attributes[config.attribute_count++] =
        (LaunchAttribute){CLUSTER_DIMENSION, {kernel->cluster, 1, 1}};
  if (kernel->dependent && may_start_early)
    attributes[config.attribute_count++] =
        (LaunchAttribute){PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  void* parameters[MOST_PARAMETERS];
  for (int i = 0; i < kernel->parameters; ++i) parameters[i] = (char*)kernel + kernel->starts[i];
  return driver.launch(&config, kernel->function, parameters, NULL);
}

static int call_cublaslt(Matmul* m, void* stream) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // threads share a description
  const int has_pointers = m->pointers[0].attribute != 0;
  int status = 0;
  if (has_pointers) pthread_mutex_lock(&lock);
  for (int i = 0; i < 3 && m->pointers[i].attribute && !status; ++i)
    status = cublaslt.set_attribute(m->description, m->pointers[i].attribute, &m->pointers[i].value,
                                    sizeof(void*));
  if (!status)
    status = cublaslt.matmul(m->handle, m->description, &m->factors[0], m->matrices[0],
                             m->layouts[0], m->matrices[1], m->layouts[1], &m->factors[1],
                             m->matrices[2], m->layouts[2], m->matrices[3], m->layouts[3],
                             m->algorithm, m->workspace, m->workspace_bytes, stream);
  if (has_pointers) pthread_mutex_unlock(&lock);
  return status;
}

// What we last put on a stream. Streams that share a slot cost each other a little speed at worst.
typedef struct {
  _Atomic int64_t hazards_made;  // by the last GEMM
  _Atomic(void*) node;           // of our last kernel, in a graph that is being captured
} Tail;

static int suffers_a_hazard(const Program* program, Tail* tail) {
  if (program->hazards_made < 0) return 0;  // no GEMM of ours
  const int64_t before = tail->hazards_made;
  tail->hazards_made = program->hazards_made;
  return (before & program->hazards_suffered) != 0;
}

// If so, `node` is the one that the next launch will follow, or NULL if there is not just one.
static int is_capturing(void* stream, void** node) {
  int status = 0;
  void** nodes = NULL;
  size_t count = 0;
  const int failed = driver.capture_info(stream, &status, NULL, NULL, &nodes, &count);
  *node = !failed && status && count == 1 ? nodes[0] : NULL;
  return failed || status;
}

// Returns 0, the driver's status, or cuBLASLt's negated. It needs no GIL.
static int run_program(const Program* program, const Call* call) {
  _Alignas(128) char block[MOST_BLOCK_BYTES];
  static Tail tails[STREAM_SLOTS];
  Tail* tail = &tails[(uintptr_t)call->stream % STREAM_SLOTS];
  void* node;
  const int in_graph = is_capturing(call->stream, &node);
  // In a graph, a dependent launch after an ordinary kernel starts later than a plain one does.
  const int waits = suffers_a_hazard(program, tail) || (in_graph && (!node || node != tail->node));
  int ends_in_our_kernel = 0;
  const char* next = (const char*)(program + 1);
  for (int i = 0; i < program->instructions; ++i) {
    const Instruction* instruction = (const Instruction*)next;
    const Patch* patches = (const Patch*)(instruction + 1);
    next = (const char*)(patches + instruction->patches);
    memcpy(block, next, instruction->block_bytes);
    next += instruction->block_bytes;
    int status = 0;
    for (int p = 0; p < instruction->patches && !status; ++p)
      status = apply(&patches[p], call, block);
    if (!status)
      status = instruction->is_cublaslt ? -call_cublaslt((Matmul*)block, call->stream)
                                        : launch_kernel((Kernel*)block, call->stream, i || !waits);
    if (status) return status;
    ends_in_our_kernel = !instruction->is_cublaslt;
  }
  if (in_graph && ends_in_our_kernel && is_capturing(call->stream, &node)) tail->node = node;
  return 0;
}
