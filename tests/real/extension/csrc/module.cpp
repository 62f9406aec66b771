// It uses Python's own API and one light header of torch's: the usual ones take a minute to compile.
#include <Python.h>
#include <c10/cuda/CUDAStream.h>

#ifdef WITH_NVSHMEM
#include "nvshmem_headers.h"
#endif

#ifdef WITH_NCCL
#include <from_submodule.h>
#include <nccl.h>
#include <nccl_device.h>
static_assert(NCCL_VERSION_CODE >= OLDEST_NCCL, "this NCCL is too old");
#endif

#ifdef WITH_FORMAT
#include <elfutils/libdwfl.h>
#include <format>
#endif

#ifdef WITH_NVSHMEM
// squares(address, count): runs the kernel on an array of int32 on the GPU, as NVSHMEM's only process.
static PyObject *squares(PyObject *, PyObject *arguments)
{
	unsigned long long address;
	int count;
	nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
	nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;

	if (!PyArg_ParseTuple(arguments, "Ki", &address, &count))
		return nullptr;
	if (nvshmemx_get_uniqueid(&id) || nvshmemx_set_attr_uniqueid_args(0, 1, &id, &attributes) ||
	    nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes))
		return PyErr_Format(PyExc_RuntimeError, "NVSHMEM did not start");
	auto *symmetric = static_cast<int *>(nvshmem_malloc(count * sizeof(int)));
	if (!symmetric)
		return PyErr_NoMemory();
	cudaError_t error = launch_squares(reinterpret_cast<int *>(address), symmetric, count, c10::cuda::getCurrentCUDAStream());
	if (error)
		return PyErr_Format(PyExc_RuntimeError, "the kernel failed: %s", cudaGetErrorString(error));
	nvshmem_free(symmetric);
	nvshmem_finalize();
	Py_RETURN_NONE;
}
#endif

#ifdef WITH_NCCL
// The NCCL that it was compiled against, and the one that is loaded.
static PyObject *nccl_versions(PyObject *, PyObject *)
{
	int loaded = 0;

	ncclGetVersion(&loaded);
	return Py_BuildValue("ii", NCCL_VERSION_CODE, loaded);
}
#endif

static PyMethodDef functions[] = {
#ifdef WITH_NVSHMEM
	{ "squares", squares, METH_VARARGS, nullptr },
#endif
#ifdef WITH_NCCL
	{ "nccl_versions", nccl_versions, METH_NOARGS, nullptr },
#endif
	{},
};

static PyModuleDef definition = { PyModuleDef_HEAD_INIT, C10_STRINGIZE(TORCH_EXTENSION_NAME), nullptr, -1, functions };

PyMODINIT_FUNC C10_CONCATENATE(PyInit_, TORCH_EXTENSION_NAME)()
{
	return PyModule_Create(&definition);
}
