#include "watch/matcher.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

static bool is_match(enum match_kind kind, const char *pattern, const char *comm, const char *membership) {
    scoped(matcher_free) struct matcher *matcher = matcher_new();
    struct process_status status = {0};
    struct cgroup_identity identity;
    auto_fclose FILE *file = fmemopen((void *)membership, strlen(membership), "r");
    cgroup_parse(file, &identity);
    (void)snprintf(status.comm, COMM_SIZE, "%s", comm);
    cr_assert_eq(matcher_add(matcher, kind, pattern, nullptr), 0);
    return matcher_match_status(matcher, &status, &identity);
}

Test(matcher, names) {
    cr_expect(is_match(MATCH_COMM, "redis-server", "redis-server", "0::/"));
    cr_expect(is_match(MATCH_COMM, "redis*", "redis-server", "0::/"));
    cr_expect(is_match(MATCH_COMM, "pool[1]", "pool[1]", "0::/"));
    cr_expect(is_match(MATCH_COMM, "systemd-journald", "systemd-journal", "0::/"));
    cr_expect(is_match(MATCH_COMM, "systemd-journald*", "systemd-journal", "0::/"));
    cr_expect_not(is_match(MATCH_COMM, "redis", "redis-server", "0::/"));
    cr_expect_not(is_match(MATCH_COMM, "redis-server", "redis", "0::/"));
}

Test(matcher, units) {
    const char *worker = "0::/system.slice/system-app.slice/app@a\\x2db.service/inner.service";
    cr_expect(is_match(MATCH_UNIT, "app@a\\x2db", "", worker));
    cr_expect(is_match(MATCH_UNIT, "app@*", "", worker));
    cr_expect(is_match(MATCH_UNIT, "system-app.slice", "", worker));
    cr_expect_not(is_match(MATCH_UNIT, "app", "", worker));
    cr_expect_not(is_match(MATCH_UNIT, "inner", "", worker));
    cr_expect(is_match(MATCH_UNIT, "php8.2-fpm", "", "0::/system.slice/php8.2-fpm.service"));
    cr_expect_not(is_match(MATCH_UNIT, "*", "", "0::/docker/web.service"));
}

Test(matcher, cgroups) {
    static const char *const spellings[] = {"/a/b",           "a/b/", "/sys/fs/cgroup/a/b", "/a", "/",
                                            "/sys/fs/cgroup", "/*/b"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        cr_expect(is_match(MATCH_CGROUP, spellings[i], "", "0::/a/b/c"), "%s", spellings[i]);
    cr_expect_not(is_match(MATCH_CGROUP, "/a/b", "", "0::/a/bb"));
    cr_expect_not(is_match(MATCH_CGROUP, "/a/b", "", "0::/a"));
    cr_expect(is_match(MATCH_CGROUP, "/jobs", "", "4:memory:/jobs/7\n0::/system.slice/x.service"));
}

Test(matcher, pid_rule_does_not_match_a_reused_pid) {
    scoped(matcher_free) struct matcher *matcher = matcher_new();
    auto_free char *parent = mem_printf("%d", getppid());
    struct process_status status;
    cr_assert_eq(matcher_add(matcher, MATCH_PID, parent, nullptr), 0);
    cr_expect(matcher_match_pid(matcher, getppid()));
    cr_assert_eq(process_read_status(getppid(), &status), 0);
    status.start_ticks++;
    cr_expect_not(matcher_match_status(matcher, &status, &(struct cgroup_identity){0}));
}

Test(matcher, never_matches_itself) {
    scoped(matcher_free) struct matcher *matcher = matcher_new();
    cr_assert_eq(matcher_add(matcher, MATCH_COMM, "*", nullptr), 0);
    cr_expect(matcher_match_pid(matcher, getppid()));
    cr_expect_not(matcher_match_pid(matcher, getpid()));
}

Test(matcher, rejects_invalid_patterns_and_describes_valid_ones) {
    scoped(matcher_free) struct matcher *matcher = matcher_new();
    cr_expect_eq(matcher_add(matcher, MATCH_COMM, "", nullptr), -EINVAL);
    cr_expect_eq(matcher_add(matcher, MATCH_COMM, "/usr/bin/redis", nullptr), -EINVAL);
    cr_expect_eq(matcher_add(matcher, MATCH_UNIT, "system.slice/a", nullptr), -EINVAL);
    cr_expect_eq(matcher_add(matcher, MATCH_PID, "0", nullptr), -EINVAL);
    cr_expect(matcher_is_empty(matcher));
    cr_expect_eq(matcher_add(matcher, MATCH_COMM, "redis*", nullptr) |
                     matcher_add(matcher, MATCH_UNIT, "nginx", nullptr),
                 0);
    cr_expect_str_eq(matcher_describe(matcher), "processes named redis* or in unit nginx.service");
}

static bool is_pod_match(enum match_kind kind, const char *pattern) {
    scoped(matcher_free) struct matcher *matcher = matcher_new();
    cr_assert_eq(matcher_add(matcher, kind, pattern, nullptr), 0);
    return matcher_match_pod(matcher, &(struct pod){"shop-7d9f", "prod", "web"});
}

Test(matcher, pods_and_namespaces) {
    cr_expect(is_pod_match(MATCH_NAMESPACE, "prod"));
    cr_expect(is_pod_match(MATCH_NAMESPACE, "Pro*"));
    cr_expect_not(is_pod_match(MATCH_NAMESPACE, "pro"));
    cr_expect(is_pod_match(MATCH_POD, "shop-*"));
    cr_expect(is_pod_match(MATCH_POD, "prod/shop-*"));
    cr_expect_not(is_pod_match(MATCH_POD, "test/shop-*"));
    cr_expect_not(is_pod_match(MATCH_POD, "web"));
    cr_expect_not(is_pod_match(MATCH_COMM, "*"));
    cr_expect_not(is_match(MATCH_NAMESPACE, "*", "sshd", "0::/"));
}
