// Package ethtool asks a driver how fast its link is, and why it is down.
//
// The package avoids mdlayher/ethtool, whose v0.7.0 omits why a link is down and panics on 800 Gbit/s link modes.
package ethtool

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// reasons are in the order of the kernel's ethtool_link_ext_state.
var reasons = []string{
	"autonegotiation failed",
	"link training failed",
	"logical mismatch with the far end",
	"bad signal integrity",
	"no cable",
	"unsupported or faulty cable",
	"the cable's EEPROM cannot be read",
	"calibration failed",
	"power budget exceeded",
	"overheated",
	"module fault",
}

// WhyDown returns why a link is down, or "" if the driver does not say, as most do not. WhyDown can wait long for a
// driver that is resetting.
func WhyDown(device string) string { return reasonIn(ask(unix.ETHTOOL_MSG_LINKSTATE_GET, device)) }

// Megabits returns a link's speed, or zero if the driver does not say.
func Megabits(device string) int {
	attributes, _ := rtnl.Attributes(ask(unix.ETHTOOL_MSG_LINKMODES_GET, device), nl.SizeofGenlmsg)
	return max(int(int32(rtnl.Uint32(attributes[unix.ETHTOOL_A_LINKMODES_SPEED]))), 0)
}

// ask sends an ethtool command about a device. It returns the answer, or nil on any error.
func ask(command uint8, device string) []byte {
	name := nl.NewRtAttr(unix.CTRL_ATTR_FAMILY_NAME, nl.ZeroTerminated(unix.ETHTOOL_GENL_NAME))
	family, _ := rtnl.Attributes(execute(unix.GENL_ID_CTRL, unix.CTRL_CMD_GETFAMILY, name), nl.SizeofGenlmsg)
	id := family[unix.CTRL_ATTR_FAMILY_ID]
	if len(id) != 2 {
		return nil
	}
	// The header attribute has the same number in every command.
	header := nl.NewRtAttr(unix.ETHTOOL_A_LINKSTATE_HEADER|unix.NLA_F_NESTED, nil)
	header.AddRtAttr(unix.ETHTOOL_A_HEADER_DEV_NAME, nl.ZeroTerminated(device))
	return execute(int(nl.NativeEndian().Uint16(id)), command, header)
}

// execute writes the generic header itself, because the library's Genlmsg sends two bytes from beyond its end.
func execute(family int, command uint8, attribute *nl.RtAttr) []byte {
	const version = 1
	request := nl.NewNetlinkRequest(family, 0)
	request.AddRawData(append([]byte{command, version, 0, 0}, attribute.Serialize()...))
	answers, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(answers) != 1 {
		return nil
	}
	return answers[0]
}

func reasonIn(answer []byte) string {
	attributes, _ := rtnl.Attributes(answer, nl.SizeofGenlmsg)
	if state := attributes[unix.ETHTOOL_A_LINKSTATE_EXT_STATE]; len(state) == 1 && int(state[0]) < len(reasons) {
		return reasons[state[0]]
	}
	return ""
}
