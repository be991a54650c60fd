package config

import (
	"fmt"
	"math"
)

const (
	maxChannels = 64
	// channelAlignment is the largest page size of any kernel, so both sides can map a multiple of it.
	channelAlignment = 64 << 10
	minChannelSize   = 128 << 10
)

// A Channel is a part of a file through which one runtime at a time attaches. A Size of zero reaches to the end.
type Channel struct {
	Path         string
	Offset, Size int64
}

type fileChannel struct {
	File   string `toml:"file"`
	Offset *int   `toml:"offset"`
	Size   *int   `toml:"size"`
}

func (c *checker) channels(typed []fileChannel, dir string) (channels []Channel) {
	if len(typed) > maxChannels {
		c.failf("channel", "want at most %d, found %d", maxChannels, len(typed))
		return nil
	}
	for i, entry := range typed {
		key := fmt.Sprintf("channel %d: ", i+1)
		channel := Channel{
			Path:   resolvePath(dir, entry.File),
			Offset: int64(c.integer(key+"offset", entry.Offset, 0, 0, 1<<48)),
			Size:   int64(c.integer(key+"size", entry.Size, 0, minChannelSize, 1<<30)),
		}
		if entry.File == "" {
			c.failf(key+"file", "missing")
		}
		if channel.Offset%channelAlignment != 0 {
			c.failf(key+"offset", "%d is not a multiple of %d", channel.Offset, channelAlignment)
		}
		for j, other := range channels {
			if other.Path == channel.Path && other.Offset < channel.end() && channel.Offset < other.end() {
				c.failf(key+"offset", "it overlaps channel %d; give each its own offset and size", j+1)
			}
		}
		channels = append(channels, channel)
	}
	return channels
}

func (c Channel) end() int64 {
	if c.Size == 0 {
		return math.MaxInt64
	}
	return c.Offset + c.Size
}
