// STAND-IN for DeepEP's compiled extension. It can be imported, and with WITH_NVSHMEM
// it needs libnvshmem_host.so.3 to load, as the real one does.
#include <Python.h>

#ifdef WITH_NVSHMEM
int nvshmem_stand_in(void);
#else
#define nvshmem_stand_in() 0
#endif

static struct PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "deep_ep_cpp", .m_size = -1 };

PyMODINIT_FUNC PyInit_deep_ep_cpp(void)
{
	PyObject *module = PyModule_Create(&definition);

	if (module && PyModule_AddIntConstant(module, "stand_in_has_nvshmem", nvshmem_stand_in()) < 0)
		Py_CLEAR(module);
	return module;
}
