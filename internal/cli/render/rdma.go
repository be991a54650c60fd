package render

import (
	"cmp"
	"strconv"

	"github.com/nicd/nicd/internal/api"
)

func rdma(status api.Status) string {
	rows := [][]string{{"RDMA", "ADDRESS", "STATE", "GID", "ERRORS", "PROTECTED", "UNPROTECTED"}}
	for _, port := range status.Ports {
		if r := port.RDMA; r != nil {
			gid := "-"
			if r.GIDIndex != nil {
				gid = strconv.Itoa(*r.GIDIndex)
			}
			users := r.UserList()
			if r.Unlisted != "" {
				users = cmp.Or(users, "unknown") + ": " + r.Unlisted
			}
			rows = append(rows, []string{
				r.Name(), port.Address.String(), r.State, gid, cmp.Or(r.ErrorList(), "-"),
				strconv.Itoa(r.Protected), cmp.Or(users, "-"),
			})
		}
	}
	return table(rows)
}
