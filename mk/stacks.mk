# Libraries for unwinding and symbolization. Their tests need target programs, reference tools and debug file tools.

# Debug sections that are compressed with zstd, which libelf reads only from 0.189.
LIBRARIES += libzstd
BUILD_PACKAGES += libzstd-dev

TEST_PACKAGES += binutils gdb dwz elfutils xz-utils debuginfod libdebuginfod1 libc6-dbg default-jdk-headless
