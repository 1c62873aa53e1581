#include "base/textfile.h"

#include <errno.h>
#include <iconv.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/text.h"

static int decode_utf16(char *bytes, size_t size, struct textfile *file) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (converter == (iconv_t)-1)
        return -EILSEQ;
    size_t available_bytes = 2 * size;
    auto_free char *text = mem_alloc(available_bytes + 1, 1);
    char *end = text;
    (void)iconv(converter, &bytes, &size, &end, &available_bytes);
    (void)iconv_close(converter);
    if (size)
        return -EILSEQ;
    file->size = (size_t)(end - text);
    file->text = take_ptr(text);
    return 0;
}

int textfile_read(const char *path, size_t max_bytes, struct textfile *file) {
    auto_fclose FILE *stream = fopen(path, "re");
    if (!stream)
        return -errno;
    /* Only the pages that the file fills are ever touched. */
    auto_free char *bytes = mem_alloc(max_bytes + 2, 1);
    size_t size = fread(bytes, 1, max_bytes + 1, stream);
    if (ferror(stream))
        return -errno;
    if (size > max_bytes)
        return -EFBIG;
    /* Windows PowerShell and Notepad save "Unicode" as UTF-16. */
    if (text_starts_with(bytes, "\xff\xfe") || text_starts_with(bytes, "\xfe\xff"))
        return decode_utf16(bytes, size, file);
    *file = (struct textfile){take_ptr(bytes), size};
    return 0;
}
