# Used by bench/run, which sets OUT and the prefixes HEADERS (libfabric 2.1), MPI and OPENMPI.
CFLAGS = -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread
COMMON = src/options.c src/pair.c src/samples.c $(wildcard src/*.h) Makefile
CLIENT = client link lanes traffic scale bursts producer empty first parallel seccomp
COMPILE = $(CC) $(CFLAGS) -o $@ $(filter %.c,$^)

$(OUT)/client: $(CLIENT:%=src/%.c) $(COMMON)
	$(COMPILE) -I$(HEADERS)/include -L$(HEADERS)/lib -lfabric

$(OUT)/collective: src/collective.c src/link.c $(COMMON)
	$(COMPILE) -I$(HEADERS)/include -L$(HEADERS)/lib -lfabric

$(OUT)/socket: src/socket.c src/writer.c $(COMMON)
	$(COMPILE) -luring

$(OUT)/openmpi: override MPI = $(OPENMPI)
$(OUT)/mpi $(OUT)/openmpi: src/mpi.c $(COMMON)
	$(COMPILE) -I$(MPI)/include -L$(MPI)/lib -Wl,-rpath,$(MPI)/lib -lmpi

$(OUT)/witness.so: ../tests/mpi/witness.c Makefile
	$(COMPILE) -I$(HEADERS)/include -DPROVIDER_ONLY -shared -fPIC
