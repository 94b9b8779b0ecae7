/* Preloaded into an unmodified program, this records which provider it opens and who writes to its
 * sockets. Each process appends to the file named by WITNESS_LOG:
 *
 *   provider NAME MAJOR_VERSION LIBFABRIC_VERSION     for each fi_fabric
 *   sent RANK RUST_BYTES C_BYTES                      at exit
 *
 * RUST_BYTES are those that our library gave to the kernel, and C_BYTES those of libfabric and its own
 * plug-ins. A program that takes fi_fabric from libfabric with dlsym leaves only the second line.
 * -DPROVIDER_ONLY leaves the second line out, so that a benchmark's data path is untouched. */
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/fabric.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static atomic_bool opened;

static __attribute__((format(printf, 1, 2))) void record(const char *format, ...)
{
	const char *path = getenv("WITNESS_LOG");
	int fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
	if (fd < 0)
		return;
	va_list args;
	va_start(args, format);
	vdprintf(fd, format, args);
	va_end(args);
	close(fd);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	/* RTLD_NEXT would miss a libfabric that came in with a plug-in. */
	void *library = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
	__typeof__(fi_fabric) *real = dlsym(library, "fi_fabric");
	__typeof__(fi_version) *version = dlsym(library, "fi_version");
	int result = real(attr, fabric, context);
	if (!result) {
		opened = true;
		record("provider %s %u %u.%u\n", attr->prov_name, FI_MAJOR(attr->prov_version),
		       FI_MAJOR(version()), FI_MINOR(version()));
	}
	dlclose(library);
	return result;
}

#ifndef PROVIDER_ONLY
enum sender { RUST, C, OTHER };
static atomic_ullong bytes[OTHER + 1];

static enum sender sender_in(const char *file)
{
	if (strstr(file, "/libfabric.so"))
		return C;
	if (!strstr(file, "-fi.so") && !strstr(file, "_fi.so"))
		return OTHER;
	/* A C plug-in may have our file's name, but it links to libfabric, and we do not. */
	void *plugin = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
	bool ours = plugin && !dlsym(plugin, "fi_getinfo");
	if (plugin)
		dlclose(plugin);
	return ours ? RUST : C;
}

static ssize_t count(ssize_t sent, void *caller)
{
	/* dladdr is slow, and a thread mostly sends from one or two places. */
	static __thread struct {
		void *caller;
		enum sender sender;
	} known[61];
	if (sent <= 0)
		return sent;
	size_t slot = (size_t)caller % (sizeof(known) / sizeof(*known));
	if (known[slot].caller != caller) {
		Dl_info info;
		known[slot].caller = caller;
		known[slot].sender = dladdr(caller, &info) ? sender_in(info.dli_fname) : OTHER;
	}
	bytes[known[slot].sender] += sent;
	return sent;
}

#define COUNTED(name, ...)                                              \
	static __typeof__(name) *real;                                  \
	if (!real)                                                      \
		real = dlsym(RTLD_NEXT, #name);                         \
	return count(real(__VA_ARGS__), __builtin_return_address(0))

ssize_t send(int fd, const void *data, size_t size, int flags)
{
	COUNTED(send, fd, data, size, flags);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	COUNTED(sendmsg, fd, message, flags);
}

static __attribute__((destructor)) void record_traffic(void)
{
	const char *rank = getenv("PMI_RANK") ?: getenv("OMPI_COMM_WORLD_RANK") ?: "0";
	if (opened || bytes[RUST] || bytes[C])
		record("sent %s %llu %llu\n", rank, bytes[RUST], bytes[C]);
}
#endif
