#include <criterion/criterion.h>
#include <string.h>

#include "report/format.h"

Test(format, rejects_image_file_extensions) {
    const struct format *format = nullptr;
    struct error error;
    cr_expect_lt(format_choose_for_path("out/Leak.SVG", &format, &error), 0);
    cr_expect(!format && strstr(error.message, ".svg") && strstr(error.message, ".html"), "%s",
              error.message);
    cr_expect(format_choose_for_path("heap.pb.gz", &format, &error) == 0 && format == &format_pprof);
    cr_expect(format_choose_for_path("svg/leak.log", &format, &error) == 0 && format == &format_text);
}
