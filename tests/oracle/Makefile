# Builds the generator for tests/oracle/run, which sets OUT, PREFIX and SANITIZE.
OBJECTS := $(patsubst %.c,$(OUT)/%.o,$(wildcard *.c))
FLAGS := -std=gnu11 -D_GNU_SOURCE -O1 -g -Wall -Wextra -Werror $(SANITIZE)

# Bound at the start, or each forked process would look up the same symbols again.
$(OUT)/oracle: $(OBJECTS)
	$(CC) $(FLAGS) -rdynamic -Wl,-z,now -o $@ $^ $(PREFIX)/lib/libfabric.so.1 -ldl

$(OUT)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -MMD -MP -isystem $(PREFIX)/include -c -o $@ $<

-include $(OBJECTS:.o=.d)
