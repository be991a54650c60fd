/* The host's end of an HDC channel. docs/hdc.md specifies the bytes. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "nicd_hdc.h"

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

/* One unit, so that there is one file to compile and nothing else is exported. Each part builds on those before it. */
#include "parts/channel.h"
#include "parts/cells.h"
#include "parts/waiting.h"
#include "parts/attachment.h"
#include "parts/socket.h"
#include "parts/file.h"
#include "parts/keeper.h"
#include "parts/table.h"
#include "parts/marks.h"
#include "parts/leases.h"
#include "parts/commands.h"
