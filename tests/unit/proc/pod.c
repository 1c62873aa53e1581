#include "proc/pod.h"

#include <errno.h>
#include <unistd.h>

#include "support/guest.h"
#include "support/harness.h"

#define POD_UID "0b1c2d3e-1111-2222-3333-444455556666"

static int identify(const char *directory, const char *container_id, const char *cgroup_path,
                    struct pod *pod) {
    struct cgroup_identity cgroup = {};
    (void)snprintf(cgroup.container, sizeof(cgroup.container), "%s", container_id);
    (void)snprintf(cgroup.path, sizeof(cgroup.path), "%s", cgroup_path);
    return pod_identify_in(directory, &cgroup, pod);
}

Test(pod, is_identified_from_the_container_log_symlink) {
    const char *other = format_string("%064d", 7);
    const char *const *links = ARGS("shop-7d9f.eu_prod-1_web-app-" GUEST_CONTAINER_ID ".log",
                                    format_string("db-0_prod-1_postgres-%s.log", other), "not-a-pod-abc.log");
    for (; *links; links++)
        cr_assert_eq(symlink("/var/log/pods/gone/0.log", get_temp_path(*links)), 0);
    struct pod pod;
    cr_assert_eq(identify(get_temp_directory(), GUEST_CONTAINER_ID, "", &pod), 0);
    cr_expect_str_eq(pod.name, "shop-7d9f.eu");
    cr_expect_str_eq(pod.namespace, "prod-1");
    cr_expect_str_eq(pod.container_name, "web-app");
    for (const char *const *id = ARGS("", "abc", "7", format_string("%064d", 8)); *id; id++)
        cr_expect_eq(identify(get_temp_directory(), *id, "", &pod), -ENOENT, "%s", *id);
    cr_expect_eq(identify(get_temp_path("absent"), other, "", &pod), -ENOENT);
}

/* The longest name keeps none of the ID. Its log directory, NAMESPACE_NAME_UID, has 255 bytes. */
Test(pod, is_identified_from_a_truncated_link_of_any_length) {
    const char *container = format_string("c%062d", 0);
    const char *const *own_cgroups =
        ARGS("/kubepods/burstable/pod" POD_UID "/x",
             "/kubepods.slice/kubepods-pod0b1c2d3e_1111_2222_3333_444455556666.slice/x.scope");
    for (int length = 110; length <= 213; length++) {
        const char *name = format_string("p%0*d", length - 1, 0);
        const char *stem = format_string("%s_prod_%s-" GUEST_CONTAINER_ID, name, container);
        const char *link = get_temp_path(format_string("%.251s.log", stem));
        cr_assert_eq(
            symlink(format_string("/var/log/pods/prod_%s_" POD_UID "/%s/3.log", name, container), link), 0);
        int id_length = 251 - (length + (int)strlen("_prod_-") + 63);
        struct pod pod;
        cr_assert_eq(identify(get_temp_directory(), GUEST_CONTAINER_ID, own_cgroups[length % 2], &pod), 0,
                     "%d", length);
        cr_expect_str_eq(pod.name, name);
        cr_expect_str_eq(pod.namespace, "prod");
        cr_expect_str_eq(pod.container_name, id_length >= 8 ? container : "");
        const char *similar_id = format_string("%.7s%057d", GUEST_CONTAINER_ID, 0);
        cr_expect_eq(identify(get_temp_directory(), similar_id, "/kubepods/pod1234/x", &pod), -ENOENT, "%d",
                     length);
        cr_assert_eq(unlink(link), 0);
    }
}
