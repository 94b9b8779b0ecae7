# Builds the test program for tests/api/run, which sets OUT, PREFIX and SANITIZE.
SOURCES := $(wildcard *.c */*.c)
OBJECTS := $(SOURCES:%.c=$(OUT)/%.o)
FLAGS := -std=gnu11 -D_GNU_SOURCE -O1 -g -pthread -Wall -Wextra -Werror $(SANITIZE)

# Exported symbols let a test stand between the provider and libc.
$(OUT)/api-tests: $(OBJECTS)
	$(CC) $(FLAGS) -rdynamic -o $@ $^ $(PREFIX)/lib/libfabric.so.1 -ldl -lm

$(OUT)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -MMD -MP -iquote harness -isystem $(PREFIX)/include -c -o $@ $<

-include $(OBJECTS:.o=.d)
