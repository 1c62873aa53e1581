/* HotSpot: Debian's version, or the one from a `make test-matrix` package set. */
/* workloads: Tracebacks.class */
#include "support/traceback.h"

/* -Xbatch makes JIT compilation synchronous, so a method is compiled once it reaches the threshold. */
Test(java, stacks_match_runtime_tracebacks_in_every_tier) {
    json_t *process =
        expect_tracebacks(ARGS(require_program("java"), "-Xbatch", "-XX:CompileThresholdScaling=0.5", "-cp",
                               get_build_path("workloads/java"), "Tracebacks"),
                          "java", 100);
    expect_matching_stack(process,
                          "malloc < os::malloc(* < jdk.internal.misc.Unsafe.allocateMemory0 < * < "
                          "java.nio.ByteBuffer.allocateDirect < Tracebacks.leak < * < java.lang.Thread.run < "
                          "JavaCalls::call_helper(* < start_thread < *");
    expect_contains(json_get_string(process, "runtimes.0"), "java ");
    cr_expect_null(find_warning(process, "jit_frame_pointers"));

    cr_expect_not_null(get_named_thread(process, "a-pool-with-a-long-name-1"));

    /* This site ran both interpreted and in several compilation tiers. */
    json_t *site = expect_matching_stack(
        process,
        "* < Tracebacks.leak < Tracebacks.deoptimize < Tracebacks.runIteration < Tracebacks.run < *");
    expect_integer(site, "live_blocks", 30);
}
