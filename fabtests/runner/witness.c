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
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "witness.h"

void record(const char *kind, const char *name, uint32_t version, const char *file)
{
	const char *path = getenv("FABTESTS_WITNESS");
	FILE *out = path ? fopen(path, "ae") : NULL;

	if (!out)
		return;
	fprintf(out, "%s %s %u %s\n", kind, name, FI_MAJOR(version), file);
	fclose(out);
}

const char *file_of(void *function)
{
	Dl_info owner;

	return dladdr(function, &owner) ? owner.dli_fname : "?";
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	__typeof__(fi_fabric) *next = dlvsym(RTLD_NEXT, "fi_fabric", "FABRIC_1.1");
	int ret = next(attr, fabric, context);

	if (ret)
		return ret;
	record("fabric", attr->prov_name, attr->prov_version, file_of((*fabric)->ops->domain));
	/* What a utility provider runs on top of tcp does not count. */
	if (!strcmp(program_invocation_short_name, "fi_multinode_coll") && !strcmp(attr->prov_name, "tcp"))
		watch_collectives(*fabric);
	return 0;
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
			record("loaded", "tcp", info->fabric_attr->prov_version, "-");
			break;
		}
	}
	fi_freeinfo(list);
}
