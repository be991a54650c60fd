# shellcheck shell=sh
# What the Slurm scripts share. They change only those drains whose reason they wrote.

# Slurm gives its scripts almost no environment, so settings come from a file.
export PATH="${PATH:-/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin}"
if [ -r /etc/default/nicd-slurm ]; then
	set -a
	# shellcheck source=/dev/null
	. /etc/default/nicd-slurm
	set +a
fi

# Slurm kills a health check after 60 s, and one run may have to wait for nicd and slurmctld too.
case ${NICD_SETTLE:=10} in
[0-9] | [12][0-9] | 30) ;;
*)
	echo "NICD_SETTLE must be a whole number of seconds from 0 to 30: using 10" >&2
	NICD_SETTLE=10
	;;
esac

fault_prefix='nicd: '
this_node=${SLURMD_NODENAME:-$(uname -n | cut -d . -f 1)}

# list_nodes prints a line "NAME|STATE|REASON" for each node of a host list. A state is such as "idle+drain".
list_nodes() {
	listed=$(sinfo --all --noheader --Node --nodes="$1" --Format='NodeList:|,StateComplete:|,Reason:') || return
	printf '%s\n' "$listed" | sort -u
}

# is_in_service STATE succeeds if Slurm may start jobs on a node in that state.
is_in_service() {
	case +$1+ in
	*+drain+* | *+down+* | *+fail+*) return 1 ;;
	esac
}

# is_drained_for PREFIX REASON succeeds if a node's reason starts with the prefix.
is_drained_for() { [ "${2#"$1"}" != "$2" ]; }

# read_node sets state and reason to what Slurm says of this node.
read_node() {
	line=$(list_nodes "$this_node") || return
	if [ -z "$line" ]; then
		echo "no partition of Slurm has the node $this_node" >&2
		return 1
	fi
	line=${line#*|}
	state=${line%%|*}
	reason=${line#*|}
}

# judge sets verdict to healthy, faulty or unknown, and fault to the cause. A daemon that does not answer is no fault,
# because the node is then as good as one without nicd.
judge() {
	health=$(nicd health --ports) || true
	fault=${health#UNHEALTHY: }
	case $health in
	healthy:*) verdict=healthy ;;
	UNHEALTHY:*) verdict=faulty ;;
	*) verdict=unknown ;;
	esac
}

# stays VERDICT succeeds if the node has that verdict now and for NICD_SETTLE seconds. A switch's ports do not lose or
# regain their carrier together, and nicd blames a port on its node until the peers report theirs.
stays() {
	left=$NICD_SETTLE
	while judge && [ "$verdict" = "$1" ]; do
		[ "$left" -gt 0 ] || return 0
		left=$((left - 1))
		sleep 1
	done
	return 1
}

# drain_if_faulty succeeds if this node has a fault of its own and is now out of service.
drain_if_faulty() {
	stays faulty || return
	read_node || return
	if ! is_in_service "$state"; then
		is_drained_for "$fault_prefix" "$reason" || return 0
		[ "$reason" != "$fault_prefix$fault" ] || return 0
	fi
	scontrol update NodeName="$this_node" State=DRAIN Reason="$fault_prefix$fault"
}

# undrain_if_repaired ends a drain that drain_if_faulty began. It reads the reason again after the wait, because an
# operator may have taken the drain over meanwhile. UNDRAIN, unlike RESUME, leaves a node that is down as it is.
undrain_if_repaired() {
	read_node || return
	is_drained_for "$fault_prefix" "$reason" || return
	stays healthy || return
	read_node || return
	is_drained_for "$fault_prefix" "$reason" || return
	scontrol update NodeName="$this_node" State=UNDRAIN
}
