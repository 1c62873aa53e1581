#include "model/view.h"

const char *const view_scope_names[] = {"live", "leaks", "allocated"};
const char *const view_weight_names[] = {"bytes", "blocks"};
