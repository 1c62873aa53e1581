# The scan and `explain`.

TEST_PACKAGES += binutils gdb
