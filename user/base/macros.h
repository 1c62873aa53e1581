#pragma once

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
/* Each argument is evaluated once. `id` makes the temporaries of nested uses distinct. */
#define MIN_OF(a, b) SELECT_OPERAND(a, <, b, __COUNTER__)
#define MAX_OF(a, b) SELECT_OPERAND(a, >, b, __COUNTER__)
#define SELECT_OPERAND(a, op, b, id) SELECT_NAMED_OPERAND(a, op, b, id)
#define SELECT_NAMED_OPERAND(a, op, b, id)                                                                   \
    ({                                                                                                       \
        typeof_unqual(true ? (a) : (b)) left_##id = (a), right_##id = (b);                                   \
        left_##id op right_##id ? left_##id : right_##id;                                                    \
    })
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define KIB (1ULL << 10)
#define MIB (1ULL << 20)
#define GIB (1ULL << 30)
