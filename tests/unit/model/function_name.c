#include "model/function_name.h"

#include <criterion/criterion.h>

#include "base/arena.h"

Test(function_name, shortens_to_the_qualified_name) {
    static const char *const cases[][2] = {
        {"AccessLog<std::map<int, int, std::less<int> > >::operator()(std::map<int, int> const&)",
         "AccessLog::operator()"},
        {"Plan<int>::add_operator(Node const&)", "Plan::add_operator"},
        {"void operators::run<int>(int)", "operators::run"},
        {"std::ostream& std::operator<< <std::char_traits<char> >(std::ostream&, char const*)",
         "std::operator<<"},
        {"bool operator==<int>(Key<int> const&, Key<int> const&)", "operator=="},
        {"Pointer<int>::operator->() const &", "Pointer::operator->"},
        {"void sort<&Key::operator<>(Key*)", "sort"},
        {"Flag::operator bool() const", "Flag::operator bool"},
        {"operator new[](unsigned long)", "operator new[]"},
        {"Server::run() const::{lambda(int)#1}::operator()(int) const",
         "Server::run::{lambda#1}::operator()"},
        {"char const* construct<int>(int) [clone .isra.0]", "construct"},
        {"(anonymous namespace)::parse(char const*)", "parse"},
        {"<T as core::clone::Clone>::clone", "<T as core::clone::Clone>::clone"},
        {"main.(*Server).Run", "main.(*Server).Run"},
        {"unbalanced<int(", "unbalanced<int("},
        {"unbalanced>(int)", "unbalanced>(int)"},
    };
    char buffer[64];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect_str_eq(function_name_shorten(cases[i][0], buffer, sizeof(buffer)), cases[i][1]);
    cr_expect_str_eq(function_name_shorten("longer(int)", buffer, 6), "longer(int)");
}

Test(function_name, parses_the_scope_and_the_base_name) {
    static const char *const cases[][3] = {
        {"app::Session<int>::Session(int)", "Session", "Session"},
        {"Log<int>::operator<<(int)", "Log", "operator<<"},
        {"com.example.Cache.put", "Cache", "put"},
        {"xmalloc.part.0", "", "xmalloc"},
        {nullptr, "", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct function_name name = function_name_parse(cases[i][0]);
        cr_expect_str_eq(name.scope, cases[i][1]);
        cr_expect_str_eq(name.own, cases[i][2]);
    }
}
