#include "proc/cgroup.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "base/cleanup.h"
#include "base/memory.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

Test(cgroup, names_units_and_containers) {
    static const struct {
        const char *membership, *path, *unit, *container;
    } cases[] = {
        {"0::/\n", "/", "", ""},
        {"", "", "", ""},
        {"nonsense\n1:\n", "", "", ""},
        {"0::/system.slice/nginx.service\n", nullptr, "nginx.service", ""},
        {"0::/system.slice/_cpu.service/worker.scope\n", nullptr, "cpu.service", ""},
        {"0::/../../system.slice/a:b.service\n", nullptr, "a:b.service", ""},
        {"0::/user.slice/user-1.slice/user@1.service/app.slice/x.service\n", nullptr, "x.service", ""},
        {"0::/system.slice/docker-" ID ".scope\n", nullptr, "docker-" ID ".scope", ID},
        {"0::/kubepods.slice/cri-containerd-" ID ".scope\n", nullptr, "cri-containerd-" ID ".scope", ID},
        {"0::/machine.slice/libpod-" ID ".scope/container\n", nullptr, "libpod-" ID ".scope", ID},
        {"0::/machine.slice/crio-conmon-" ID ".scope\n", nullptr, "crio-conmon-" ID ".scope", ""},
        {"0::/lxc.payload.web/system.slice/x.service\n", nullptr, "", "web"},
        {"0::/machine.slice/systemd-nspawn@db.service/payload\n", nullptr, "systemd-nspawn@db.service", "db"},
        {"4:memory:/lxc/web\n1:cpu:/other\n", "/lxc/web", "", "web"},
        {"5:cpu,memory:/docker/" ID "\n1:name=systemd:/\n0::/\n", "/docker/" ID, "", ID},
        {"4:memory:/system.slice\n1:name=systemd:/system.slice/a.service\n", "/system.slice/a.service",
         "a.service", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_fclose FILE *file = fmemopen((void *)cases[i].membership, strlen(cases[i].membership) + 1, "r");
        struct cgroup_identity identity;
        cgroup_parse(file, &identity);
        if (cases[i].path)
            cr_expect_str_eq(identity.path, cases[i].path);
        cr_expect_str_eq(identity.unit, cases[i].unit, "%s: %s", cases[i].membership, identity.unit);
        cr_expect_str_eq(identity.container, cases[i].container, "%s", cases[i].membership);
    }
}

static char tree[] = "/tmp/unfreed-cgroup-XXXXXX";

static void make_tree(void) {
    cr_assert_not_null(mkdtemp(tree));
    cr_assert_eq(chdir(tree), 0);
    cr_assert_eq(mkdir("a", 0700) | mkdir("a/b", 0700), 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void remove_tree(void) {
    (void)nftw(tree, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void write_text(const char *path, const char *text) {
    auto_fclose FILE *file = fopen(path, "w");
    cr_assert_not_null(file);
    fputs(text, file);
}

static uint64_t get_available_bytes(const char *root, const char *filesystem, const char *path) {
    auto_free char *text = mem_printf("1 0 0:1 %s %s rw shared:9 - %s\n", root, tree, filesystem);
    auto_fclose FILE *mounts = fmemopen(text, strlen(text), "r");
    return cgroup_read_available_bytes(mounts, path);
}

Test(cgroup, v2_available_is_minimum_over_ancestors_plus_cache, .init = make_tree, .fini = remove_tree) {
    write_text("a/b/memory.max", "max\n");
    write_text("a/b/memory.current", "100\n");
    cr_expect_eq(get_available_bytes("/", "cgroup2 cgroup2 rw", "/a/b"), UINT64_MAX);
    write_text("a/memory.max", "1000\n");
    write_text("a/memory.current", "900\n");
    write_text("a/memory.stat", "anon 1\ninactive_file 200\nactive_file 30\nslab_reclaimable 4\n");
    cr_expect_eq(get_available_bytes("/", "cgroup2 cgroup2 rw", "/a/b"), 334);
    write_text("a/b/memory.max", "50\n");
    cr_expect_eq(get_available_bytes("/", "cgroup2 cgroup2 rw", "/a/b"), 0);
}

Test(cgroup, v1_available_under_a_subtree_mount, .init = make_tree, .fini = remove_tree) {
    write_text("a/memory.limit_in_bytes", "9223372036854771712\n");
    write_text("a/memory.usage_in_bytes", "5\n");
    write_text("memory.limit_in_bytes", "1000\n");
    write_text("memory.usage_in_bytes", "700\n");
    write_text("memory.stat", "inactive_file 1\ntotal_inactive_file 100\n");
    cr_expect_eq(get_available_bytes("/my\\040box", "cgroup cgroup rw,memory", "/my box/a"), 400);
    cr_expect_eq(get_available_bytes("/my\\040box", "cgroup cgroup rw,memory", "/my boxes/a"), UINT64_MAX);
    cr_expect_eq(get_available_bytes("/", "cgroup cgroup rw,cpu", "/a"), UINT64_MAX);
}

Test(cgroup, reads_a_real_process) {
    struct cgroup_identity identity;
    struct sysinfo machine;
    uint64_t bytes = 0;
    cr_assert_eq(cgroup_identify(getpid(), &identity), 0);
    cr_expect_eq(identity.path[0], '/');
    cr_assert_eq(cgroup_get_available_memory(getpid(), &bytes) | sysinfo(&machine), 0);
    cr_expect(bytes > 0 && bytes <= (uint64_t)machine.totalram * machine.mem_unit);
    cr_expect_eq(cgroup_identify(INT32_MAX, &identity), -ESRCH);
}
