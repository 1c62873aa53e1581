#include "proc/launch.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <sys/socket.h>

#include "base/arena.h"
#include "base/text.h"
#include "base/units.h"

/* Looked up before the fork: the child of a threaded process may not allocate. */
struct identity {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    int group_count;
    char **environment;
};

struct failure {
    bool in_exec; /* otherwise in switch_user() */
    int code;
};

static char **build_environment(const struct passwd *user, struct arena *arena) {
    size_t count = 0;
    while (environ[count])
        count++;
    char **environment = arena_array(arena, char *, count + 4);
    char **next = environment;
    for (size_t i = 0; i < count; i++)
        if (!text_starts_with(environ[i], "HOME=") && !text_starts_with(environ[i], "USER=") &&
            !text_starts_with(environ[i], "LOGNAME="))
            *next++ = environ[i];
    *next++ = (char *)arena_printf(arena, "HOME=%s", user->pw_dir);
    *next++ = (char *)arena_printf(arena, "USER=%s", user->pw_name);
    *next = (char *)arena_printf(arena, "LOGNAME=%s", user->pw_name);
    return environment;
}

static int lookup_user(const char *name, struct arena *arena, struct identity *identity,
                       struct error *error) {
    constexpr int ENTRY_SIZE = 64 * KIB;
    char *buffer = arena_array(arena, char, ENTRY_SIZE);
    struct passwd entry;
    struct passwd *user = nullptr;
    uint64_t number;
    (void)getpwnam_r(name, &entry, buffer, ENTRY_SIZE, &user);
    if (!user && units_parse_count(name, &number) == 0 && number < UINT32_MAX)
        (void)getpwuid_r((uid_t)number, &entry, buffer, ENTRY_SIZE, &user);
    if (!user)
        return error_set(error, -EINVAL,
                         "unknown user '%s'; --user expects a name or UID from `getent passwd`", name);

    *identity = (struct identity){.uid = user->pw_uid,
                                  .gid = user->pw_gid,
                                  .groups = arena_array(arena, gid_t, NGROUPS_MAX),
                                  .group_count = NGROUPS_MAX,
                                  .environment = build_environment(user, arena)};
    if (getgrouplist(user->pw_name, user->pw_gid, identity->groups, &identity->group_count) < 0)
        return error_set(error, -EINVAL, "user '%s' has more than %d supplementary groups", name,
                         NGROUPS_MAX);
    return 0;
}

static bool switch_user(const struct identity *identity) {
    if (identity->uid == getuid() && identity->uid == geteuid() && identity->uid != 0)
        return true;
    return setgroups((size_t)identity->group_count, identity->groups) == 0 && setgid(identity->gid) == 0 &&
           setuid(identity->uid) == 0;
}

static void restore_signals(const struct command_options *options) {
    for (int number = 1; number < NSIG; number++) {
        bool ignored = options->ignored_signals && sigismember(options->ignored_signals, number) == 1;
        (void)signal(number, ignored ? SIG_IGN : SIG_DFL);
    }
    sigset_t none;
    (void)sigemptyset(&none);
    (void)sigprocmask(SIG_SETMASK, options->signal_mask ? options->signal_mask : &none, nullptr);
}

static _Noreturn void run_child(const struct command_options *options, const struct identity *identity,
                                int channel) {
    char start_byte;
    if (read(channel, &start_byte, 1) != 1)
        _exit(EXIT_FAILURE);
    if (options->stdout_to_stderr)
        (void)dup2(STDERR_FILENO, STDOUT_FILENO);
    struct failure failure = {0};
    if (!options->user || switch_user(identity)) {
        restore_signals(options);
        (void)execvpe(options->argv[0], options->argv, identity->environment);
        failure.in_exec = true;
    }
    failure.code = errno;
    (void)send(channel, &failure, sizeof(failure), MSG_NOSIGNAL);
    _exit(EXIT_FAILURE);
}

int launch_fork(const struct command_options *options, struct launch *launch, struct error *error) {
    scoped(arena_free) struct arena *arena = arena_new();
    struct identity identity = {.environment = environ};
    int status = options->user ? lookup_user(options->user, arena, &identity, error) : 0;
    if (status < 0)
        return status;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, -errno, "cannot start '%s': %s", options->argv[0], strerror(errno));
    auto_close int parent_fd = ends[0];
    auto_close int child_fd = ends[1];

    /* Blocks all signals so that none of the tracer's handlers runs in the child. */
    sigset_t all;
    sigset_t previous;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &previous);
    pid_t pid = fork();
    int code = errno;
    if (pid == 0) {
        (void)close(parent_fd);
        run_child(options, &identity, child_fd);
    }
    (void)pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (pid < 0)
        return error_set(error, -code, "cannot start '%s': %s", options->argv[0], strerror(code));
    *launch = (struct launch){.pid = pid, .channel = take_fd(&parent_fd)};
    return 0;
}

void launch_release(const struct launch *launch) {
    (void)send(launch->channel, "", 1, MSG_NOSIGNAL);
}

int launch_get_error(const struct launch *launch, const struct command_options *options,
                     struct error *error) {
    const char *name = options->argv[0];
    struct failure failure;
    if (recv(launch->channel, &failure, sizeof(failure), MSG_DONTWAIT) != sizeof(failure))
        return error_set(error, -EINTR, "'%s' was killed before execve", name);
    if (!failure.in_exec)
        return error_set(error, -EPERM, "cannot switch to user '%s': %s; --user requires root", options->user,
                         strerror(failure.code));
    if (failure.code != ENOENT)
        return error_set(error, -ENOEXEC,
                         "cannot run '%s': %s; check the file format and the execute permission for %s", name,
                         strerror(failure.code), options->user ? options->user : "the current user");
    if (!strchr(name, '/'))
        return error_set(error, -ENOENT,
                         "cannot run '%s': command not found; specify its path (sudo changes PATH)", name);
    if (access(name, F_OK) == 0)
        return error_set(error, -ENOENT,
                         "cannot run '%s': interpreter not found; check the #! line or the ELF interpreter",
                         name);
    return error_set(error, -ENOENT, "cannot run '%s': no such file; check the path", name);
}
