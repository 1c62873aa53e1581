#include "support/redis.h"

#include "support/environment.h"

struct redis redis_start(const char *const *options) {
    const char *socket = get_temp_path("redis");
    const char *const *command = ARGS(require_program("redis-server"), "--port", "0", "--unixsocket", socket,
                                      "--save", "", "--dir", get_temp_path(""));
    struct redis redis = {child_start(args_join(command, options), nullptr)->pid,
                          args_join(ARGS(require_program("redis-cli"), "-s", socket), nullptr)};
    wait_until(child_run(args_join(redis.client, ARGS("ping")), nullptr)->status == 0);
    return redis;
}
