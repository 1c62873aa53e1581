// A C++ service, whose allocations are all made through the standard library.
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "load.h"

namespace {

class Session {
    std::string user;
    std::vector<int> basket;
    std::vector<std::string> pages;

  public:
    Session() : user(900, 'u'), basket(300, 1), pages(3, std::string(400, 'p')) {
    }
};

// A map node adds 56 bytes, and a shared_ptr control block 16.
constexpr size_t session_bytes =
    sizeof(Session) + 901 + 300 * sizeof(int) + 3 * (sizeof(std::string) + 401) + 56 + 16;

std::map<size_t, std::shared_ptr<Session>> sessions;

__attribute__((noinline)) void log_in(size_t id) {
    sessions[id] = std::make_shared<Session>(); // cause: cxx-map
}

void tick_without_expiry(size_t tick) {
    for (size_t i = 0; i < 10; i++, leaked += session_bytes)
        log_in(tick * 10 + i);
}

void tick_with_expiry(size_t) {
    static size_t next;
    for (int i = 0; i < 10 || sessions.size() < 4000; i++)
        log_in(next++);
    while (sessions.size() > 4000)
        sessions.erase(sessions.begin());
}

struct Download {
    std::string body;
    std::function<size_t()> on_done;
};

__attribute__((noinline)) void start_download() {
    auto download = std::make_shared<Download>();                     // cause: cxx-cycle
    download->body.assign(5000, 'b');                                 // cause: cxx-cycle
    download->on_done = [download] { return download->body.size(); }; // cause: cxx-cycle
}

void tick_cycles(size_t) {
    for (int i = 0; i < 10; i++, leaked += sizeof(Download) + 16 + 5001 + 16)
        start_download();
}

} // namespace

int main(int argc, char **argv) {
    static const load loads[] = {{"cxx-map", tick_without_expiry},
                                 {"cxx-cycle", tick_cycles},
                                 {"cxx", tick_with_expiry},
                                 {nullptr, nullptr}};
    return load_run(argv[argc - 1], loads);
}
