# Compiles and links the host.

LIBRARIES := lua5.4 jansson yaml-0.1 libpcre2-8 libutf8proc
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Werror
# Results must be the same bits in every build, so only written fmas are fused.
HOST_CFLAGS = -std=c11 -D_GNU_SOURCE -Ihost -pthread -ffp-contract=off -fno-math-errno \
  $(WARNINGS) $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES)))
HOST_LIBS = $(shell pkg-config --libs $(LIBRARIES)) -pthread -lm -ldl

SOURCES := $(sort $(shell find host -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
SCRIPT_FOLDERS := $(addprefix $(BUILD)/share/rille/,lua pipelines features configs)

$(RILLE): $(OBJECTS) | $(SCRIPT_FOLDERS)
	@mkdir -p $(@D)
	@echo "link $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(OBJECTS) $(HOST_LIBS)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@echo "cc   $<"
	@$(CC) $(HOST_CFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

# The program finds its scripts in ../share/rille, in a checkout as in an install.
$(SCRIPT_FOLDERS):
	@mkdir -p $(@D)
	@ln -sfnr $(@F) $@

-include $(OBJECTS:.o=.d)
