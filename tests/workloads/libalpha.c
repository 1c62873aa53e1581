/* variants: glibc musl */
#define PLUGIN_LEAK alpha_leak
#include "plugin.h"
