// A server that adds each failed session to g_retry and never removes it. See docs/finding-a-leak.md.
#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <thread>

struct Session {
    explicit Session(long id) : user("customer number " + std::to_string(id)), buffer(4096, ' ') {
    }
    virtual ~Session() = default;
    std::string user, buffer; // NOLINT(misc-non-private-member-variables-in-classes)
};

std::map<long, std::shared_ptr<Session>> g_retry;

__attribute__((noinline)) static void on_error(long id, const std::shared_ptr<Session> &session) {
    g_retry[id] = session;
}

__attribute__((noinline)) static void serve(long id) {
    auto session = std::make_shared<Session>(id);
    if (id % 4 == 0)
        on_error(id, session);
}

int main() {
    for (long id = 0; id < 1000000; id++) {
        serve(id);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}
