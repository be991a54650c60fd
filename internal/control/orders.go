package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control/localsock"
)

// serveOrder serves a request that changes something.
func serveOrder[Request, Result any](
	do func(context.Context, localsock.Caller, Request) (Result, error),
) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := decode(w, r, &request); err != nil {
			reply(w, nil, err)
			return
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // the switch has deadlines of its own
		result, err := do(r.Context(), connOf(r).Caller, request)
		reply(w, result, err)
	}
}

// decode is strict, since a mistyped "dry_run" must not move traffic. An empty body is an empty request.
func decode(w http.ResponseWriter, r *http.Request, request any) error {
	const bytesPerRequest = 8 << 10
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(clientTimeout))
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	body.DisallowUnknownFields()
	err := body.Decode(request)
	if err == nil {
		if _, err = body.Token(); err == nil {
			err = errors.New("there is more after the request")
		}
	}
	charge(r, int(body.InputOffset()/bytesPerRequest))
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})

	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		charge(r, maxBodyBytes/bytesPerRequest)
		return api.Refusef(api.CodeTooLarge, "the request is larger than the limit of %d MiB", maxBodyBytes>>20)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := strings.TrimPrefix(wrong.Field, "SwitchOptions.")
		return api.Refusef(api.CodeBadRequest, "the request's %q cannot be this %.40s", field, wrong.Value)
	}
	if !errors.Is(err, io.EOF) {
		cause := strings.TrimPrefix(err.Error(), "json: ")
		return api.Refusef(api.CodeBadRequest, "cannot read the request: %.200s", cause)
	}
	return nil
}
