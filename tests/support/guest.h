/* Cgroups, containers and units, for tests that run in a guest. Each calls require_guest(). */
#pragma once

#include "support/child.h"

#define GUEST_CONTAINER_ID "c0ffee0123456789c0ffee0123456789c0ffee0123456789c0ffee0123456789"

/* Creates the cgroup if it does not exist. cgroup must start with a slash. */
void guest_move_to_cgroup(pid_t pid, const char *cgroup);
/*
 * Returns a command line that runs argv as Docker would: in cgroup GUEST_CONTAINER_ID, as PID 1, as another
 * user, and in a private root that contains copies of the program and its libraries.
 */
const char *const *guest_wrap_in_container(const char *const *argv);
/* Returns the host PID of the containerized program. runtime is the child that runs that command line. */
pid_t guest_get_container_pid(const struct child *runtime);

/* Runs argv as a transient service, passing options to systemd-run. Returns the main PID. */
pid_t guest_start_unit(const char *unit, const char *const *options, const char *const *argv);
pid_t guest_get_unit_pid(const char *unit);
/* Returns the property's value from `systemctl show`. */
const char *guest_get_unit_property(const char *unit, const char *name);
