/* .NET. Only a memory breakdown recognizes it. */
#include "runtime/registry.h"

const struct runtime_type dotnet_runtime = {
    .name = "dotnet", .title = ".NET", .file_pattern = "libcoreclr.so*"};
