/* Headless Firefox, driven through Marionette on a loopback port. browser.c is its only user. */
#pragma once

#include <jansson.h>

struct marionette;

struct marionette *marionette_start(void);
/* Takes ownership of parameters. An error response fails the test. */
json_t *marionette_call(struct marionette *firefox, const char *command, json_t *parameters);
void marionette_stop(struct marionette *firefox);
