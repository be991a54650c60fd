#pragma once

#include <stdint.h>

enum verdict { UNTESTED, PASSED, MISREPORTS };

/*
 * selftest checks that a device reports where a stopped queue pair's receiver got to. It uses no cable.
 * The verdict is UNTESTED if the test could not run. For any verdict but PASSED, *why gets the cause.
 */
enum verdict selftest(const char *device, uint8_t port, uint8_t gid_index, const char **why);
