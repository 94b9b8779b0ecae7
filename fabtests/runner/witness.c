/*
 * Preloaded into each test program to record which provider served it, because libfabric
 * falls back to its built-in tcp, or layers rxm over it, without a word. Appends to the
 * file named by FABTESTS_WITNESS:
 *
 *   fabric NAME MAJOR FILE   for each fabric opened; FILE holds the fabric's functions
 *   loaded tcp MAJOR -       at exit, for the tcp provider that fi_getinfo would ask
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>

static void record(const char *kind, const struct fi_fabric_attr *attr, const char *file)
{
	const char *path = getenv("FABTESTS_WITNESS");
	FILE *out = path ? fopen(path, "ae") : NULL;

	if (!out)
		return;
	fprintf(out, "%s %s %u %s\n", kind, attr->prov_name, FI_MAJOR(attr->prov_version), file);
	fclose(out);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	__typeof__(fi_fabric) *next = dlvsym(RTLD_NEXT, "fi_fabric", "FABRIC_1.1");
	int ret = next(attr, fabric, context);
	Dl_info owner;

	if (!ret)
		record("fabric", attr, dladdr((*fabric)->ops->domain, &owner) ? owner.dli_fname : "?");
	return ret;
}

/* Keeps the output of a test that is killed. */
__attribute__((constructor)) static void at_start(void)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
}

/* Runs before libfabric's destructor, since this library depends on that one. */
__attribute__((destructor)) static void at_exit(void)
{
	struct fi_info *list;

	if (fi_getinfo(fi_version(), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &list))
		return;
	/* Any further one of that name is hidden by the first. */
	for (struct fi_info *info = list; info; info = info->next) {
		if (!strcmp(info->fabric_attr->prov_name, "tcp")) {
			record("loaded", info->fabric_attr, "-");
			break;
		}
	}
	fi_freeinfo(list);
}
