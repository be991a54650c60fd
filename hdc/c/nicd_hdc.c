/* The host's end of an HDC channel. docs/hdc.md specifies the bytes. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "nicd_hdc.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "HDC is little-endian"
#endif

/*
 * The parts form one translation unit, so that users compile one file and only the API is exported. Each part uses
 * only the parts before it.
 */
#include "parts/layout.h"
#include "parts/channel.h"
#include "parts/latch.h"
#include "parts/waiting.h"
#include "parts/attachment.h"
#include "parts/socket.h"
#include "parts/file.h"
#include "parts/reconnect.h"
#include "parts/table.h"
#include "parts/flags.h"
#include "parts/leases.h"
#include "parts/commands.h"
