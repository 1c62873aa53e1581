/* variants: glibc musl */
#define PLUGIN_LEAK omega_leak
#include "plugin.h"
