package network

import (
	"time"

	"github.com/nicd/nicd/internal/failover"
)

// sendProbe probes a path. If subject is not nil, the probe carries a path query about that path.
func (p *path) sendProbe(subject *path) {
	if subject == nil {
		p.reflect(Frame{Kind: Probe}, nil, nil)
	} else {
		p.sendPathQuery(subject, false)
	}
}

// sendPathQuery asks the far end whether traffic still arrives on subject, though probes do not. A yes counts as
// traffic heard on subject. A query that only resets the far end's record is always answered with no.
func (p *path) sendPathQuery(subject *path, onlyResets bool) {
	var isYes bool
	answerQuery := func() {
		if far := subject.farEnd(); far != nil {
			isYes = far.dataSeen && !far.probeSeen && !onlyResets
			far.dataSeen = false
			far.probeSeen = false
		}
	}
	p.reflect(Frame{Kind: Probe}, answerQuery, func(sent time.Time) {
		if isYes {
			subject.answeredAt = latest(subject.answeredAt, sent)
			subject.waitingSince = time.Time{}
			subject.evidence.Heard = true
		}
	})
}

func (p *path) sendSample(sample failover.Sample) {
	p.reflect(Frame{Kind: Probe, IsLarge: sample.Large}, nil, func(time.Time) {
		p.samples.Slowest = max(p.samples.Slowest, p.rtt)
		p.samples.Add(sample)
	})
}

// reflect sends any kind of probe to the far end's programs and back. It calls reflected when the probe gets there, and
// answered when the answer has been noted here. Either may be nil.
func (p *path) reflect(frame Frame, reflected func(), answered func(sent time.Time)) {
	sent := p.now()
	p.transmit(frame, func(far *path) {
		far.probeSeen = true
		if reflected != nil {
			reflected()
		}
		far.transmit(frame, func(*path) {
			p.noteAnswer(sent)
			if answered != nil {
				answered(sent)
			}
		})
	})
}

func (p *path) noteAnswer(sent time.Time) {
	p.rtt = p.now().Sub(sent)
	p.answeredAt = latest(p.answeredAt, sent)
	p.waitingSince = time.Time{}
	p.evidence.Answered = true
	p.evidence.RTT = p.rtt
}

func (p *path) now() time.Time { return p.local.Node.network.now }
