/* One C++ leak with five call stacks, plus a cache and short-lived objects of the same type. */
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "workload.h"

class Session {
    std::string user;
    std::vector<char> body;

  public:
    Session() : user(199, 'u'), body(3000, 'b') {
    }
};

static std::map<long, std::shared_ptr<Session>> retries;
static std::shared_ptr<Session> recent[64];

static FRAME void retry_later(long id, const std::shared_ptr<Session> &session) {
    retries[id] = session;
}

static FRAME void on_error(long id) {
    auto failed = std::make_shared<Session>();
    retry_later(id, failed);
}

static FRAME void on_success(long id) {
    recent[id % 64] = std::make_shared<Session>();
}

/* Returns the total leaked bytes. A map node adds 32 bytes, and a shared_ptr control block 16. */
STEP(serve) {
    static long id;
    for (long i = 0; i < arg[0]; i++, id++) {
        on_success(id);
        on_error(id);
    }
    return id * static_cast<long>(sizeof(Session) + 16 + 200 + 3000 + 32 + sizeof(*retries.begin()));
}

int main() {
    return workload_serve();
}
