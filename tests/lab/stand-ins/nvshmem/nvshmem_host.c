// STAND-IN for libnvshmem_host: one symbol, so that there is something to link against.
int nvshmem_stand_in(void)
{
	return 1;
}
