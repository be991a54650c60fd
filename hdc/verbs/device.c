/* The node's ports and devices, as the daemon has named them. Every caller holds the control lock. */
#include <fcntl.h>

#include "state.h"

/* A test that cannot run may hold the control lock for a second, so the intervals double, up to about a minute. */
enum { MOST_DOUBLINGS = 6 };

void port_learn(const struct port *port)
{
	for (struct port *known = library.ports; known < library.ports + MAX_PORTS; known++) {
		if (SAME(known->address, port->address) || !IS_SET(known->address)) {
			*known = *port;
			known->device[sizeof(known->device) - 1] = 0;
			return;
		}
	}
}

/* port_at returns the port with an address, if that port is ready. */
const struct port *port_at(struct address address)
{
	for (struct port *port = library.ports; port < library.ports + MAX_PORTS; port++)
		if (port->ready && SAME(port->address, address))
			return port;
	return NULL;
}

/* device_index returns a device's place in library.devices, or -1 if there is no room. */
int device_index(const char *name)
{
	for (int i = 0; i < MAX_DEVICES; i++) {
		struct device *device = &library.devices[i];
		if (!device->name[0])
			strncat(device->name, name, sizeof(device->name) - 1);
		if (strcmp(device->name, name) == 0)
			return i;
	}
	return -1;
}

/* port_verdict runs the self-test of a port's device until the test has given a verdict. */
enum verdict port_verdict(const struct port *port, uint64_t now)
{
	int index = device_index(port->device);
	const char *why;

	if (index < 0)
		return UNTESTED;
	struct device *device = &library.devices[index];
	if (device->verdict == UNTESTED && now >= device->retest_at) {
		device->verdict = selftest(port->device, port->number, port->gid_index, &why);
		device->tests++;
		device->retest_at = now + (SECOND << MIN(device->tests, MOST_DOUBLINGS));
	}
	return device->verdict;
}

bool adapter_listen(struct adapter *adapter)
{
	if (adapter->channel)
		return true;
	adapter->channel = real.create_comp_channel(adapter->context);
	if (!adapter->channel)
		return false;
	fcntl(adapter->channel->fd, F_SETFL, O_NONBLOCK);
	LIST_INSERT_HEAD(&library.adapters, adapter, entry);
	return true;
}

void adapter_stop(struct adapter *adapter)
{
	if (!adapter->channel)
		return;
	LIST_REMOVE(adapter, entry);
	real.destroy_comp_channel(adapter->channel);
	adapter->channel = NULL;
}

void devices_close(void)
{
	for (struct device *device = library.devices; device < library.devices + MAX_DEVICES; device++) {
		adapter_stop(&device->adapter);
		if (device->adapter.context)
			real.close_device(device->adapter.context);
		*device = (struct device){ 0 };
	}
}
