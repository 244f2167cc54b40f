// The module `harness.native._launcher`. `run` launches a program, and every library call ends in
// it. `recall` first finds the program of a call that Python has checked before.
#include "program.h"
#include "python_abi.h"
#include "tensors.h"

enum { OUT = 2, RESIDUAL = 3, MOST_DIMENSIONS = 6, ALIGNMENT = 256 };
enum { KEY_WORDS = 2 + MOST_ADDRESSES * (1 + 2 * MOST_DIMENSIONS) };
enum { ALPHA_OPTION = 4, FACTORS = 2 };  // as in `Options`; all the others are part of a key

// An entry, as ops/launcher_entry.py makes it. The owner keeps cuBLASLt's objects alive.
enum { PROGRAM, SPANS, NEW_OUTPUT, NEW_SCRATCH, OWNER };
typedef struct {
  int64_t may_be_output;  // the one operand that may, or -1
  struct {
    int64_t low, high;  // bytes from the first element; equal if it is not touched
  } of[MOST_ADDRESSES];
} Spans;

typedef struct {
  Call call;
  int64_t room[MOST_ADDRESSES];
  int64_t key[KEY_WORDS];
  int count;
} Arguments;

static PyObject* raise_status;

static PyObject* kept(PyObject* object) { return Py_IncRef(object), object; }
static PyObject* none(void) { return kept(Py_None); }

// Leaves the call to Python, which will say what is wrong with it. Ctrl-C goes on up.
static PyObject* declined(void) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
  return PyErr_Clear(), none();
}

static int launched(PyObject* program, const Call* call) {
  const Program* code = (const Program*)PyBytes_AsString(program);
  if (!code) return 0;
  void* thread = PyEval_SaveThread();  // a launch blocks while the GPU's queue is full
  const int status = run_program(code, call);
  PyEval_RestoreThread(thread);
  if (status) Py_DecRef(PyObject_CallFunction(raise_status, "i", status));
  return !status;
}

static int read_factor(PyObject* number, float* factor, int64_t* kinds) {
  if (number->type != &PyFloat_Type && number->type != &PyLong_Type) return 0;
  const double value = PyFloat_AsDouble(number);
  *factor = value;
  *kinds = 4 * *kinds + (value == 0) + 2 * (value == 1);  // these two values change the plan
  return !PyErr_Occurred();
}

// The context that the call runs in, if it is current.
static void* context_of(void* stream) {
  void *current = NULL, *own = NULL;
  if (driver.current_context(&current)) return NULL;
  return !stream || (!driver.stream_context(stream, &own) && own == current) ? current : NULL;
}

// Returns all that the call's plan depends on, or NULL if only Python can read its arguments.
static PyObject* read_call(PyObject* arrays, PyObject* options, Arguments* into) {
  if (!pytorch.exchange || may_have_tangents()) return NULL;
  Call* call = &into->call;
  int64_t *word = into->key + 2, kinds = 0;
  into->count = PyTuple_Size(arrays);
  if (into->count < 0 || into->count > MOST_ADDRESSES) return NULL;
  memset(call, 0, sizeof(*call));
  for (int i = 0; i < into->count; ++i) {
    PyObject* array = PyTuple_GetItem(arrays, i);
    if (array == Py_None && i) continue;
    Tensor t;
    if ((into->room[i] = read_tensor(array, &t)) < 0 || t.ndim > MOST_DIMENSIONS) return NULL;
    if (!i && pytorch.exchange->current_stream(CUDA_DEVICE, t.device, &call->stream)) return NULL;
    const uint64_t address = call->addresses[i] = address_of(&t);
    const uint8_t facts[8] = {i, t.device, t.ndim, t.code, t.bits, t.lanes, address & -address};
    memcpy(word++, facts, sizeof(facts));
    for (int axis = 0; axis < t.ndim; ++axis) *word++ = t.shape[axis], *word++ = t.strides[axis];
  }
  for (int i = 0; i < FACTORS; ++i)
    if (!read_factor(PyTuple_GetItem(options, ALPHA_OPTION + i), &call->factors[i], &kinds))
      return NULL;
  if (!(into->key[0] = (int64_t)context_of(call->stream))) return NULL;
  into->key[1] = 2 * kinds + (call->addresses[RESIDUAL] == call->addresses[OUT]);
  PyObject* layouts = PyBytes_FromStringAndSize((char*)into->key, (word - into->key) * 8);
  const ptrdiff_t keyed = PyTuple_Size(options) - FACTORS;
  PyObject* key = layouts ? PyTuple_New(keyed + 1) : NULL;
  if (!key) return Py_DecRef(layouts), NULL;
  for (ptrdiff_t i = 0; i < keyed; ++i)
    PyTuple_SetItem(key, i, kept(PyTuple_GetItem(options, i < ALPHA_OPTION ? i : i + FACTORS)));
  return PyTuple_SetItem(key, keyed, layouts), key;
}

// Whether every array has its memory, and the output is clear of the inputs at a glance.
static int is_safe(const Arguments* arguments, const Spans* spans) {
  const uint64_t *at = arguments->call.addresses, out = at[OUT];
  for (int i = 0; i < arguments->count; ++i) {
    if (!at[i] || spans->of[i].low == spans->of[i].high) continue;
    if (spans->of[i].high > arguments->room[i]) return 0;
    if (!out || i == OUT || (i == spans->may_be_output && at[i] == out)) continue;
    if (out + spans->of[OUT].low < at[i] + spans->of[i].high &&
        at[i] + spans->of[i].low < out + spans->of[OUT].high)
      return 0;
  }
  return 1;
}

static PyObject* allocated(PyObject* allocator, uint64_t* address) {
  PyObject* array = PyObject_CallNoArgs(allocator);
  Tensor tensor;
  if (!array || pytorch.exchange->borrow(array, &tensor)) return Py_DecRef(array), NULL;
  *address = address_of(&tensor);
  return array;
}

static PyObject* repeat(PyObject* entry, PyObject* out, Call* call) {
  PyObject *scratch = NULL, *new_scratch = PyTuple_GetItem(entry, NEW_SCRATCH);
  if (out == Py_None) {
    if (!(out = allocated(PyTuple_GetItem(entry, NEW_OUTPUT), &call->addresses[OUT]))) return NULL;
    if (call->addresses[OUT] % ALIGNMENT) return Py_DecRef(out), none();  // an unusual allocator
  } else {
    PyObject* one = PyTuple_Pack(1, out);
    Py_DecRef(one ? PyObject_CallFunctionObjArgs(pytorch.increment_version, one, NULL) : NULL);
    Py_DecRef(one);
    Py_IncRef(out);
  }
  if (new_scratch != Py_None && !PyErr_Occurred())
    scratch = allocated(new_scratch, &call->workspace);
  if (scratch) call->workspace += -call->workspace % ALIGNMENT;
  const int is_done = !PyErr_Occurred() && launched(PyTuple_GetItem(entry, PROGRAM), call);
  Py_DecRef(scratch);  // PyTorch hands it on in stream order
  return is_done ? out : (Py_DecRef(out), NULL);
}

// recall(remembered, arrays, options): the result, or None with nothing launched.
static PyObject* recall(PyObject* module, PyObject* const* given, ptrdiff_t count) {
  Arguments arguments;
  PyObject* key = read_call(given[1], given[2], &arguments);
  PyObject* entry = key ? PyDict_GetItemWithError(given[0], key) : NULL;
  Py_IncRef(entry);  // another thread may drop it while we launch
  Py_DecRef(key);
  if (!entry) return declined();
  const Spans* spans = (const Spans*)PyBytes_AsString(PyTuple_GetItem(entry, SPANS));
  PyObject* out = PyTuple_GetItem(given[1], OUT);
  PyObject* result = is_safe(&arguments, spans) ? repeat(entry, out, &arguments.call) : none();
  return Py_DecRef(entry), result;
}

// key_of(arrays, options): what `recall` will look for, or None.
static PyObject* key_of(PyObject* module, PyObject* const* given, ptrdiff_t count) {
  Arguments arguments;
  PyObject* key = read_call(given[0], given[1], &arguments);
  return key ? key : declined();
}

// run(program, addresses, stream, alpha, beta). The workspace's address is the list's last.
static PyObject* run(PyObject* module, PyObject* const* given, ptrdiff_t count) {
  Call call = {.factors = {PyFloat_AsDouble(given[3]), PyFloat_AsDouble(given[4])},
               .stream = PyLong_AsVoidPtr(given[2])};
  const ptrdiff_t operands = PyList_Size(given[1]) - 1;
  for (int i = 0; i <= operands && i <= MOST_ADDRESSES; ++i)
    *(i < operands ? &call.addresses[i] : &call.workspace) =
        (uint64_t)PyLong_AsVoidPtr(PyList_GetItem(given[1], i));
  return !PyErr_Occurred() && launched(given[0], &call) ? none() : NULL;
}

static PyObject* bound(void* table, size_t size, PyObject* addresses) {
  const char* bytes = PyBytes_AsString(addresses);
  return bytes ? (memcpy(table, bytes, size), none()) : NULL;
}

// bind_driver(its functions' addresses as bytes, a function that raises a status)
static PyObject* bind_driver(PyObject* module, PyObject* const* given, ptrdiff_t count) {
  raise_status = kept(given[1]);
  return bound(&driver, sizeof(driver), given[0]);
}

static PyObject* bind_cublaslt(PyObject* module, PyObject* const* given, ptrdiff_t count) {
  return bound(&cublaslt, sizeof(cublaslt), given[0]);
}

// bind_pytorch(exchange table, Tensor, Parameter, forward_ad, increment_version)
static PyObject* bind_pytorch(PyObject* module, PyObject* const* given, ptrdiff_t count) {
  const Exchange* exchange = PyCapsule_GetPointer(given[0], "dlpack_exchange_api");
  if (!exchange) return NULL;
  pytorch.tensor = kept(given[1]), pytorch.parameter = kept(given[2]);
  pytorch.forward_ad = kept(given[3]), pytorch.increment_version = kept(given[4]);
  pytorch.is_neg = PyUnicode_InternFromString("is_neg");
  pytorch.untyped_storage = PyUnicode_InternFromString("untyped_storage");
  pytorch.nbytes = PyUnicode_InternFromString("nbytes");
  pytorch.storage_offset = PyUnicode_InternFromString("storage_offset");
  pytorch.current_level = PyUnicode_InternFromString("_current_level");
  if (exchange->major == 1 && exchange->borrow) pytorch.exchange = exchange;
  return none();
}

#define FUNCTION(name) {#name, name, METH_FASTCALL}
static PyMethodDef functions[] = {FUNCTION(run),
                                  FUNCTION(recall),
                                  FUNCTION(key_of),
                                  FUNCTION(bind_driver),
                                  FUNCTION(bind_cublaslt),
                                  FUNCTION(bind_pytorch),
                                  {NULL}};
static PyModuleDef definition = {{1}, .name = "_launcher", .size = -1, .methods = functions};

__attribute__((visibility("default"))) PyObject* PyInit__launcher(void) {
  return PyModule_Create2(&definition, PYTHON_ABI_VERSION);
}
