#include "cli/report_file.h"

#include <errno.h>
#include <sys/stat.h>

#include "analysis/findings.h"
#include "cli/inputs.h"
#include "import/ruby.h"
#include "store/recording.h"
#include "symbols/stored_names.h"

struct report_file {
    struct recording *recording;
    struct snapshot *dump;
    struct suppressions *suppressions;
    struct stored_names *names;
};

static int open_file(struct report_file *source, const char *path, struct error *error) {
    int code = recording_open(path, &source->recording, error);
    if (code == -EMEDIUMTYPE)
        code = ruby_read_dump(path, isatty(STDERR_FILENO) ? stderr : nullptr, &source->dump, error);
    struct stat status;
    if (code == -EMEDIUMTYPE && stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return error_set(error, code,
                         "%s is a pipe without a Ruby heap dump; a recording must be a regular file", path);
    if (code == -EMEDIUMTYPE)
        return error_set(error, code,
                         "%s is neither a recording nor a Ruby heap dump; expected a file from --record or "
                         "from ObjectSpace.dump_all",
                         path);
    return code;
}

int report_file_open(const struct options *options, const char *path, struct report_file **result,
                     struct error *error) {
    scoped(report_file_free) struct report_file *source = mem_new(struct report_file);
    int code = inputs_load(options, &source->suppressions, error);
    if (code == 0)
        code = open_file(source, path, error);
    if (code < 0)
        return code;
    /* Built-in rules were applied while tracing; a later release's rules must not change recorded totals. */
    if (options->suppress_files.count == 0)
        suppressions_free(take_ptr(source->suppressions));
    if (source->dump && source->suppressions)
        suppressions_apply(source->suppressions, source->dump);
    if (source->dump)
        findings_add(source->dump);
    if (options->debug_dirs.count > 0)
        source->names = stored_names_new(options->debug_dirs.items, options->debug_dirs.count);
    *result = take_ptr(source);
    return 0;
}

void report_file_free(struct report_file *source) {
    if (!source)
        return;
    stored_names_free(source->names);
    suppressions_free(source->suppressions);
    snapshot_unref(source->dump);
    recording_free(source->recording);
    free(source);
}

bool report_file_is_dump(const struct report_file *source) {
    return source->dump != nullptr;
}

size_t report_file_get_count(const struct report_file *source) {
    return source->dump ? 1 : recording_count_reports(source->recording);
}

double report_file_get_elapsed_s(const struct report_file *source, size_t report_index) {
    return source->dump ? 0 : recording_get_elapsed_s(source->recording, report_index);
}

int report_file_read(struct report_file *source, size_t report_index, struct snapshot **result,
                     struct error *error) {
    if (source->dump) {
        *result = snapshot_ref(source->dump);
        return 0;
    }
    struct snapshot *snapshot = nullptr;
    int code = recording_read(source->recording, report_index, &snapshot, error);
    if (code < 0)
        return code;
    if (source->names && stored_names_resolve(source->names, snapshot) == 0)
        warnings_add(&snapshot->warnings, snapshot->arena, WARNING(WARNING_DEBUG_DIR_UNUSED));
    if (source->suppressions)
        suppressions_apply(source->suppressions, snapshot);
    findings_add(snapshot);
    *result = snapshot;
    return 0;
}
