/* The portable archive, extracted into an otherwise empty root directory. */
#pragma once

/* Returns the host path of path, which is relative to the empty root. */
const char *empty_root_get_path(const char *path);
/* Returns an argv that runs unfreed in the chroot. with_mounts adds /proc, /sys and /dev. */
const char *const *empty_root_build_command(bool with_mounts, const char *const *arguments);
