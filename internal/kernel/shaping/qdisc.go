package shaping

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/qos"
)

// An Original is the root qdisc that a port had. The zero Original is the kernel's default, which comes back by itself.
type Original struct {
	Kind    string `json:"kind,omitempty"`
	Handle  uint32 `json:"handle,omitempty"`
	Options []byte `json:"options,omitempty"`
}

// restorable are the qdiscs that limit no rate, and whose dumped options the kernel accepts again unchanged.
var restorable = []string{"pfifo", "bfifo", "pfifo_fast", "fq_codel"}

var errForeign = errors.New("that nicd could not put back")

// Survey returns the qdisc that would have to be restored, or nil if the port has nicd's qdisc already. It refuses a
// port whose qdiscs could not be restored.
func Survey(device string, ifindex int) (*Original, error) {
	messages, err := rtnl.Dump(unix.RTM_GETQDISC, &nl.TcMsg{Ifindex: int32(ifindex)})
	if err != nil {
		return nil, fmt.Errorf("list the qdiscs of %s: %w", device, err)
	}
	original := &Original{}
	for _, message := range messages {
		attributes, _ := rtnl.Attributes(message, nl.SizeofTcMsg)
		header, kind := nl.DeserializeTcMsg(message), unix.ByteSliceToString(attributes[nl.TCA_KIND])
		isRoot := header.Parent == netlink.HANDLE_ROOT
		isRestorable := slices.Contains(restorable, kind) && attributes[nl.TCA_STAB] == nil
		switch {
		case int(header.Ifindex) != ifindex || header.Handle == 0 || header.Parent == netlink.HANDLE_CLSACT:
		case isRoot && header.Handle == handle && kind == "htb":
			return nil, nil
		case isRoot && isRestorable && !hasFilters(ifindex, header.Handle):
			original = &Original{kind, header.Handle, attributes[nl.TCA_OPTIONS]}
		case header.Parent&^0xffff != handle:
			err = fmt.Errorf(`%s has a %s qdisc %w: `+
				`remove it with "tc qdisc del dev %[1]s root", or the queues' match keys`, device, kind, errForeign)
		}
	}
	return original, err
}

func hasFilters(ifindex int, parent uint32) bool {
	filters, err := rtnl.Dump(unix.RTM_GETTFILTER, &nl.TcMsg{Ifindex: int32(ifindex), Parent: parent})
	return err != nil || len(filters) > 0
}

func root(ifindex int) *netlink.Htb {
	qdisc := netlink.NewHtb(netlink.QdiscAttrs{LinkIndex: ifindex, Handle: handle, Parent: netlink.HANDLE_ROOT})
	qdisc.Defcls = defaultClass &^ handle
	return qdisc
}

// Restore puts a port's original qdisc back, unless another program has replaced nicd's qdisc since.
func (o *Original) Restore(device string, ifindex int) error {
	switch present, err := Survey(device, ifindex); {
	case errors.Is(err, errForeign):
		return nil
	case err != nil:
		return err
	case present != nil && (present.Kind != "" || o.Kind == ""): // a crash in Shape can leave the default qdisc
		return nil
	case o.Kind == "":
		return netlink.QdiscDel(root(ifindex))
	}
	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.Data = []nl.NetlinkRequestData{
		&nl.TcMsg{Ifindex: int32(ifindex), Handle: o.Handle, Parent: netlink.HANDLE_ROOT},
		nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated(o.Kind)), nl.NewRtAttr(nl.TCA_OPTIONS, o.Options),
	}
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return fmt.Errorf("put back the %s qdisc of %s: %w", o.Kind, device, err)
	}
	return nil
}

func classesOf(ifindex int) (map[uint32]*netlink.HtbClass, error) {
	listed, err := rtnl.Whole(func() ([]netlink.Class, error) { return netlink.ClassList(rtnl.Link(ifindex), handle) })
	classes := map[uint32]*netlink.HtbClass{}
	for _, class := range listed {
		if htb, ok := class.(*netlink.HtbClass); ok && htb.Handle&^0xffff == handle {
			classes[htb.Handle] = htb
		}
	}
	return classes, err
}

// Shape gives a port its classes, after Survey. Replacing the qdisc drops packets, so Shape does that only if the tree
// of classes has changed.
func Shape(settings qos.Settings, device string, ifindex int, speed cluster.Speed) error {
	wanted := plan(settings, device, ifindex, speed)
	found, err := classesOf(ifindex)
	if err == nil && !isSameTree(found, wanted) {
		// HTB cannot replace HTB, so delete the qdisc if it is there.
		_ = netlink.QdiscDel(root(ifindex))
		found = nil
		err = netlink.QdiscReplace(root(ifindex))
	}
	for _, c := range wanted {
		if err == nil && !isSameClass(found[c.Handle], c) {
			err = netlink.ClassReplace(c)
		}
	}
	if err != nil {
		return fmt.Errorf("shape %s: %w", device, err)
	}
	return nil
}

// isSameTree reports whether the classes that were found are the wanted classes, each under its wanted parent.
func isSameTree(found map[uint32]*netlink.HtbClass, wanted []*netlink.HtbClass) bool {
	isMisplaced := func(c *netlink.HtbClass) bool {
		return found[c.Handle] == nil || found[c.Handle].Parent != c.Parent
	}
	return len(found) == len(wanted) && !slices.ContainsFunc(wanted, isMisplaced)
}

// isSameClass reports whether a class, which may be nil, has the wanted rates and priority.
func isSameClass(found, wanted *netlink.HtbClass) bool {
	if found == nil || found.Rate != wanted.Rate || found.Ceil != wanted.Ceil {
		return false
	}
	// The kernel reports a priority only for a leaf.
	return found.Level != 0 || found.Prio == wanted.Prio
}
