# The variables that hpcc's makefiles expect. build-hpcc sets MPI, a prefix with MPICH and CBLAS.
CD = cd
MKDIR = mkdir -p
ARCHIVER = ar
ARFLAGS = rc
RANLIB = ranlib
CC = gcc
LINKER = gcc

TOPdir = ../../..
INCdir = $(TOPdir)/include
HPLlib = $(TOPdir)/lib/$(arch)/libhpl.a
HPL_LIBS = $(HPLlib) -L$(MPI)/lib -Wl,-rpath,$(MPI)/lib -lcblas -lmpi -lm

CCNOOPT = -std=gnu99 -DHPL_CALL_CBLAS -I$(INCdir) -I$(MPI)/include
CCFLAGS = $(CCNOOPT) -O2
