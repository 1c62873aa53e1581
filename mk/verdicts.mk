# Prerequisites of the tests of verdicts and Ruby heap dumps.

TEST_PACKAGES += ruby redis-server

$(BUILD)/workloads/glibc/shapes: tests/workloads/workload.h $(addprefix tests/support/,shapes.c shapes.h rng.h)
