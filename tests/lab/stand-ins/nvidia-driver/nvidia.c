// STAND-IN for the NVIDIA kernel module. It drives nothing: it takes two of the real module's
// parameters, and reports them and its version under /proc/driver/nvidia as the real one does.
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

// Mode 0 keeps them out of /sys/module, where the real driver's are not to be found either.
static int NVreg_EnableStreamMemOPs;
module_param(NVreg_EnableStreamMemOPs, int, 0);
static char *NVreg_RegistryDwords = "";
module_param(NVreg_RegistryDwords, charp, 0);

static struct proc_dir_entry *folder;

static int show_params(struct seq_file *file, void *unused)
{
	seq_puts(file, "ResmanDebugLevel: 4294967295\nModifyDeviceFiles: 1\n");
	seq_printf(file, "EnableStreamMemOPs: %u\n", NVreg_EnableStreamMemOPs);
	seq_puts(file, "NvLinkDisable: 0\n");
	seq_printf(file, "RegistryDwords: \"%s\"\n", NVreg_RegistryDwords);
	seq_puts(file, "RegistryDwordsPerDevice: \"\"\n");
	return 0;
}

static int show_version(struct seq_file *file, void *unused)
{
	seq_puts(file, "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  " DRIVER_VERSION
		       "  Release Build  (stand-in@lab)  \nGCC version:  gcc version " __VERSION__ " (GCC) \n");
	return 0;
}

static int __init load(void)
{
	folder = proc_mkdir("driver/nvidia", NULL);
	if (!folder)
		return -ENOMEM;
	if (proc_create_single("params", 0444, folder, show_params) &&
	    proc_create_single("version", 0444, folder, show_version))
		return 0;
	proc_remove(folder);
	return -ENOMEM;
}

static void __exit unload(void)
{
	proc_remove(folder);
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("Stand-in for the NVIDIA driver");
MODULE_VERSION(DRIVER_VERSION);
MODULE_LICENSE("Dual MIT/GPL");
