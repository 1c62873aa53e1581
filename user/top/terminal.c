#include "top/terminal.h"

#include <curses.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/clock.h"
#include "base/log.h"
#include "top/draw.h"
#include "top/text.h"

constexpr int ESCAPE_DELAY_MS = 50;
constexpr int MESSAGE_REDRAW_MS = 100; /* limits the redraw rate for a command with frequent output */
constexpr int NOTICE_DELAY_MS = 2000;
constexpr int CONTROL_L = 12;
constexpr int STANDARD_STREAMS = 3;

/* Static because signal handlers need it. */
static struct {
    struct top *top;
    SCREEN *screen;
    FILE *input, *output;
    int saved[STANDARD_STREAMS];
    int wake, captured;
    char line[1024]; /* incomplete line of captured output */
    size_t line_length;
    struct termios modes;
    char leave_screen[256];
    atomic_bool resized, suspended, stopped;
} terminal = {.wake = -1, .captured = -1};

int terminal_check_tty(struct error *error) {
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return error_set(error, -ENOTTY,
                         "top needs a terminal as stdin and stdout; omit 'top' for reports "
                         "that can be piped or saved");
    (void)setlocale(LC_CTYPE, "");
    return 0;
}

void terminal_wake(void) {
    (void)eventfd_write(terminal.wake, 1);
}

static void on_signal(int signal_number) {
    int saved_errno = errno;
    atomic_store(signal_number == SIGWINCH  ? &terminal.resized
                 : signal_number == SIGTSTP ? &terminal.suspended
                                            : &terminal.stopped,
                 true);
    terminal_wake();
    errno = saved_errno;
}

/* endwin() is not async-signal-safe, so this only restores the terminal modes and the normal screen. */
static void restore_and_crash(int signal_number) {
    (void)tcsetattr(terminal.saved[STDOUT_FILENO], TCSANOW, &terminal.modes);
    ssize_t ignored =
        write(terminal.saved[STDOUT_FILENO], terminal.leave_screen, strlen(terminal.leave_screen));
    (void)ignored;
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
}

/* Replaces the handler only if it equals from, so ignored or otherwise handled signals are unchanged. */
static void swap_handler(int signal_number, sighandler_t from, sighandler_t to) {
    struct sigaction action;
    if (sigaction(signal_number, nullptr, &action) == 0 && action.sa_handler == from)
        (void)sigaction(signal_number, &(struct sigaction){.sa_handler = to, .sa_flags = SA_RESTART},
                        nullptr);
}

static void swap_fatal_handlers(sighandler_t from, sighandler_t to) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGUSR2, SIGALRM, SIGXCPU};
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        swap_handler(signals[i], from, to);
}

void terminal_handle_stop_signals(void) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        swap_handler(signals[i], SIG_DFL, on_signal);
        sigaddset(&set, signals[i]);
    }
    (void)signal(SIGUSR1, SIG_IGN);
    pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

static const char *get_capability(const char *name) {
    const char *text = tigetstr(name);
    return text && text != (const char *)-1 ? text : "";
}

static int start_screen(bool has_command, struct error *error) {
    terminal.screen = newterm(nullptr, terminal.output, terminal.input);
    if (!terminal.screen || !get_capability("cup")[0]) {
        if (terminal.screen)
            endwin();
        return error_set(error, -ENOTSUP, "cannot draw on a terminal of type '%s'; try TERM=xterm",
                         getenv("TERM") ? getenv("TERM") : "");
    }
    (void)snprintf(terminal.leave_screen, sizeof(terminal.leave_screen), "%s%s%s", get_capability("rmkx"),
                   get_capability("cnorm"), get_capability("rmcup"));
    cbreak();
    noecho();
    nodelay(stdscr, true);
    keypad(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
    top_init_colours();

    /*
     * Disables Ctrl-S, which would block message writers. With a COMMAND, disables Ctrl-Z, since the trace
     * does the stopping.
     */
    struct termios modes;
    if (tcgetattr(terminal.saved[STDOUT_FILENO], &modes) == 0) {
        modes.c_iflag &= ~(tcflag_t)IXON;
        if (has_command)
            modes.c_cc[VSUSP] = _POSIX_VDISABLE;
        (void)tcsetattr(terminal.saved[STDOUT_FILENO], TCSANOW, &modes);
        def_prog_mode();
    }
    return 0;
}

int terminal_open(struct top *top, bool has_command, struct error *error) {
    int pipe_fds[2] = {-1, -1};
    auto_close int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    for (int fd = 0; fd < STANDARD_STREAMS; fd++)
        terminal.saved[fd] = fcntl(fd, F_DUPFD_CLOEXEC, STANDARD_STREAMS);
    terminal.input = fdopen(terminal.saved[STDIN_FILENO], "r");
    terminal.output = fdopen(terminal.saved[STDOUT_FILENO], "w");
    terminal.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (null_fd < 0 || !terminal.input || !terminal.output || terminal.wake < 0 ||
        pipe2(pipe_fds, O_CLOEXEC) < 0 || fcntl(pipe_fds[0], F_SETFL, O_NONBLOCK) < 0 ||
        tcgetattr(STDOUT_FILENO, &terminal.modes) < 0)
        return error_set(error, -errno, "cannot initialize the terminal: %s", strerror(errno));
    auto_close int write_end = pipe_fds[1];
    terminal.captured = pipe_fds[0];
    terminal.top = top;

    /* Must precede newterm(), or ncurses installs its own handlers, which are not thread-safe. */
    swap_handler(SIGWINCH, SIG_DFL, on_signal);
    swap_handler(SIGTSTP, SIG_DFL, on_signal);
    swap_handler(SIGINT, SIG_DFL, on_signal);
    swap_handler(SIGTERM, SIG_DFL, on_signal);
    int code = start_screen(has_command, error);
    if (code < 0)
        return code;
    swap_fatal_handlers(SIG_DFL, restore_and_crash);

    (void)dup2(null_fd, STDIN_FILENO);
    if (isatty(STDERR_FILENO))
        (void)dup2(write_end, STDERR_FILENO);
    (void)dup2(STDERR_FILENO, STDOUT_FILENO);
    return 0;
}

static void end_line(void) {
    terminal.line[terminal.line_length] = '\0';
    top_add_message(terminal.top, terminal.line);
    terminal.line_length = 0;
}

/* A single read drains the pipe. Returns the number of bytes read. */
static size_t read_captured(char chunk[static 64 * KIB]) {
    ssize_t read_size = terminal.captured < 0 ? -1 : read(terminal.captured, chunk, 64 * KIB);
    if (read_size == 0)
        (void)close(take_fd(&terminal.captured));
    return read_size > 0 ? (size_t)read_size : 0;
}

static void collect_messages(void) {
    char chunk[64 * KIB];
    size_t length = read_captured(chunk);
    for (size_t i = 0; i < length; i++) {
        if (chunk[i] == '\n' || terminal.line_length + 1 == sizeof(terminal.line))
            end_line();
        if (chunk[i] == '\t' || chunk[i] == '\0')
            chunk[i] = ' ';
        if (chunk[i] != '\n' && chunk[i] != '\r')
            terminal.line[terminal.line_length++] = chunk[i];
    }
}

static void handle_signals(void) {
    if (atomic_exchange(&terminal.suspended, false)) {
        endwin();
        swap_handler(SIGTSTP, on_signal, SIG_DFL);
        (void)raise(SIGTSTP);
        swap_handler(SIGTSTP, SIG_DFL, on_signal);
        refresh();
        atomic_store(&terminal.resized, true);
    }
    struct winsize size;
    if (atomic_exchange(&terminal.resized, false) &&
        ioctl(terminal.saved[STDOUT_FILENO], TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col) {
        resizeterm(size.ws_row, size.ws_col);
        clearok(curscr, true);
    }
}

static enum top_request handle_keys(void) {
    for (int key; (key = getch()) != ERR;) {
        enum top_request request = top_handle_key(terminal.top, key);
        if (key == CONTROL_L)
            clearok(curscr, true);
        if (request != TOP_NOTHING)
            return request;
    }
    return TOP_NOTHING;
}

/* Collects messages until a redraw is needed. Returns true if terminal_wake() was the cause. */
static bool await_event(void) {
    uint64_t redraw_ns = 0;
    for (;;) {
        struct pollfd poll_fds[] = {{.fd = terminal.saved[STDIN_FILENO], .events = POLLIN},
                                    {.fd = terminal.wake, .events = POLLIN},
                                    {.fd = terminal.captured, .events = POLLIN}};
        (void)poll(poll_fds, COUNT_OF(poll_fds), redraw_ns ? MESSAGE_REDRAW_MS : -1);
        if (poll_fds[0].revents & (POLLHUP | POLLERR))
            atomic_store(&terminal.stopped, true);
        if (poll_fds[2].revents) {
            collect_messages();
            redraw_ns = redraw_ns ? redraw_ns : clock_now_ns() + MESSAGE_REDRAW_MS * NS_PER_MS;
        }
        if (poll_fds[1].revents)
            return eventfd_read(terminal.wake, &(eventfd_t){0}) == 0;
        if (poll_fds[0].revents || (redraw_ns && clock_now_ns() >= redraw_ns))
            return false;
    }
}

enum top_request terminal_run_event_loop(void) {
    do {
        if (atomic_load(&terminal.stopped))
            return TOP_QUIT;
        handle_signals();
        enum top_request request = handle_keys();
        if (request != TOP_NOTHING)
            return request;
        top_draw_screen(terminal.top);
    } while (!await_event());
    return TOP_NOTHING;
}

void terminal_close(void) {
    endwin();
    delscreen(take_ptr(terminal.screen));
    swap_fatal_handlers(restore_and_crash, SIG_DFL);
    swap_handler(SIGTSTP, on_signal, SIG_DFL);
    for (int fd = 0; fd < STANDARD_STREAMS; fd++)
        (void)dup2(terminal.saved[fd], fd);

    collect_messages();
    if (terminal.line_length)
        end_line();
    const struct top *top = terminal.top;
    if (top->lost_messages)
        log_info("%zu earlier lines of output were discarded; redirect with 2>FILE to save them",
                 top->lost_messages);
    for (size_t i = 0; i < top->messages.count; i++)
        (void)fprintf(stderr, "%s\n", top->messages.items[i]);
}

void terminal_relay_output(const atomic_bool *done) {
    bool notice_logged = false;
    for (bool last = false; !last;) {
        struct pollfd poll_fds[] = {{.fd = terminal.wake, .events = POLLIN},
                                    {.fd = terminal.captured, .events = POLLIN}};
        last = atomic_load(done);
        if (!last && poll(poll_fds, COUNT_OF(poll_fds), notice_logged ? -1 : NOTICE_DELAY_MS) == 0) {
            log_info("waiting for the trace, and a command if there is one, to end; Ctrl-C interrupts them");
            notice_logged = true;
        }
        (void)eventfd_read(terminal.wake, &(eventfd_t){0});
        char chunk[64 * KIB];
        (void)fwrite(chunk, 1, read_captured(chunk), stderr);
    }
}
