/* Macros for the rows of a table of struct allocator_function. */
#pragma once

#include "allocator/allocator.h"

/* clang-format off */
#define ALLOCATES(size, count)  {CALL_ALLOCATE, 0, size, count}
#define RESIZES(count)          {CALL_RESIZE, 1, 2, count}
#define RELEASES                {CALL_RELEASE, 1, 0, 0}
#define C(symbol, ...)          {symbol, nullptr, __VA_ARGS__, false, nullptr}
/* Even a nothrow new runs the program's new-handler, which may throw, longjmp or switch stacks. */
#define THROWS(symbol, ...)     {symbol, nullptr, __VA_ARGS__, true, nullptr}
#define NEW(suffix, parameters) {"_Znwm" suffix, "operator new(unsigned long" parameters ")", ALLOCATES(1, 0), true, nullptr}, \
                                {"_Znam" suffix, "operator new[](unsigned long" parameters ")", ALLOCATES(1, 0), true, nullptr}
#define EACH_NEW(suffix, parameters) \
    NEW(suffix, parameters), \
    NEW("RKSt9nothrow_t" suffix, ", std::nothrow_t const&" parameters), \
    NEW("St11align_val_t" suffix, ", std::align_val_t" parameters), \
    NEW("St11align_val_tRKSt9nothrow_t" suffix, ", std::align_val_t, std::nothrow_t const&" parameters)
/* clang-format on */
