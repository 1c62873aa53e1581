#include "backend/backend_private.h"

struct file_links *file_links_find(const file_links_list *list, const struct plan *plan) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].plan == plan)
            return &list->items[i];
    return nullptr;
}

int file_links_add(file_links_list *list, const struct attachment *attachment, const struct plan *plan,
                   struct link_scope scope, struct error *error) {
    if (file_links_find(list, plan))
        return 0;
    struct probe_set set = {0};
    struct links *links = nullptr;
    attachment->ops->build_probe_set(attachment, plan, &set);
    int status = set.points.count ? links_new(attachment->backend->programs, &set, scope, &links, error) : 0;
    free(set.points.items);
    if (status < 0)
        return status;
    array_push(list, (struct file_links){plan, links});
    return 1;
}

void file_links_close(file_links_list *list, struct backend *backend) {
    for (size_t i = 0; i < list->count; i++)
        closer_enqueue(backend->closer, list->items[i].links);
    free(list->items);
    *list = (file_links_list){0};
}

/* The epoch is never 0, which system-wide links use, nor that of links that may still be closing. */
static struct link_scope create_next_scope(struct attachment *attachment, pid_t thread) {
    attachment->last_epoch = (uint8_t)(attachment->last_epoch % (IDLE_EPOCH - 1) + 1);
    return (struct link_scope){attachment->scope.pid, thread, attachment->last_epoch};
}

static void switch_scope(struct attachment *attachment, struct link_scope scope, file_links_list files) {
    programs_set_epoch(attachment->backend->programs, scope.pid, scope.epoch);
    file_links_close(&attachment->files, attachment->backend);
    attachment->scope = scope;
    attachment->files = files;
}

int file_links_move(struct attachment *attachment, pid_t thread, struct error *error) {
    const struct link_scope scope = create_next_scope(attachment, thread);
    file_links_list new_links = {0};
    for (size_t i = 0; i < attachment->files.count; i++) {
        int status = file_links_add(&new_links, attachment, attachment->files.items[i].plan, scope, error);
        if (status < 0) {
            file_links_close(&new_links, attachment->backend);
            return status;
        }
    }
    switch_scope(attachment, scope, new_links);
    return 0;
}

void file_links_reset(struct attachment *attachment) {
    switch_scope(attachment, create_next_scope(attachment, 0), (file_links_list){0});
}
