// STAND-IN for a broken NVML: it hangs if /etc/stand-in-fault exists, and else reports a driver of
// another version.
#include <unistd.h>

int nvmlInit_v2(void)
{
	while (access("/etc/stand-in-fault", F_OK) == 0)
		pause();
	return 18;
}
