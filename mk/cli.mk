# The completion tests run the shells themselves.
TEST_PACKAGES += zsh
