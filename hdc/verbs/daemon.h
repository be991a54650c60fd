/* The worker's side of the connection to the daemon, and of the UDP socket. Callers hold the control lock. */
#pragma once

#include <poll.h>

/* daemon_attach tries once to connect, and never blocks. */
void daemon_attach(void);
void daemon_detach(void);
/* daemon_transfer writes and reads as much as the socket allows. */
void daemon_transfer(void);
struct pollfd daemon_pollfd(void);

void direct_receive(void);
void direct_close(void);
struct pollfd direct_pollfd(void);
