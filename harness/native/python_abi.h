// The little of CPython's stable ABI (3.11 and later) that the launcher uses.
//
// It is declared here because a machine with no compiler often has no <Python.h> either.
#pragma once
#include <stddef.h>

typedef struct PyObject {
  ptrdiff_t references;
  struct PyObject* type;
} PyObject;

typedef PyObject* (*FastFunction)(PyObject* module, PyObject* const* arguments, ptrdiff_t count);
enum { METH_FASTCALL = 0x80, PYTHON_ABI_VERSION = 3 };

typedef struct {
  const char* name;
  FastFunction function;
  int flags;
  const char* doc;
} PyMethodDef;

typedef struct {
  PyObject head;
  void *init, *index, *copy;
  const char *name, *doc;
  ptrdiff_t size;
  PyMethodDef* methods;
  void *slots, *traverse, *clear, *free;
} PyModuleDef;

extern PyObject _Py_NoneStruct, PyFloat_Type, PyLong_Type, *PyExc_Exception;
#define Py_None (&_Py_NoneStruct)

PyObject* PyModule_Create2(PyModuleDef*, int version);
void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);  // takes NULL too
PyObject* PyErr_Occurred(void);
void PyErr_Clear(void);
int PyErr_ExceptionMatches(PyObject*);
void* PyEval_SaveThread(void);
void PyEval_RestoreThread(void*);
PyObject* PyObject_CallNoArgs(PyObject*);
PyObject* PyObject_CallFunctionObjArgs(PyObject*, ...);
PyObject* PyObject_CallFunction(PyObject*, const char* format, ...);
PyObject* PyObject_CallMethodObjArgs(PyObject*, PyObject* name, ...);
PyObject* PyObject_GetAttr(PyObject*, PyObject* name);
PyObject* PyUnicode_InternFromString(const char*);
long long PyLong_AsLongLong(PyObject*);
void* PyLong_AsVoidPtr(PyObject*);
double PyFloat_AsDouble(PyObject*);
char* PyBytes_AsString(PyObject*);
PyObject* PyBytes_FromStringAndSize(const char*, ptrdiff_t);
PyObject* PyTuple_Pack(ptrdiff_t count, ...);
PyObject* PyTuple_New(ptrdiff_t count);
int PyTuple_SetItem(PyObject*, ptrdiff_t, PyObject* consumed);
ptrdiff_t PyTuple_Size(PyObject*);
PyObject* PyTuple_GetItem(PyObject*, ptrdiff_t);
ptrdiff_t PyList_Size(PyObject*);
PyObject* PyList_GetItem(PyObject*, ptrdiff_t);
PyObject* PyDict_GetItemWithError(PyObject*, PyObject* key);
void* PyCapsule_GetPointer(PyObject*, const char* name);
