package books

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// maxGroup bounds the transfers that share a commit, and so its duration.
const maxGroup = 128

// pending is a transfer that the writer has taken. The writer sets answer and err,
// then closes done.
type pending struct {
	request, answer Authorization
	err             error
	done            chan struct{}
}

// Authorize makes a transfer, once for each key, and returns when it is
// durable. The same key and transfer get the first answer again, be it an
// approval or [ErrInsufficientFunds]; no other error uses up the key, though
// [ErrOutcomeUnknown] may have.
func (s *Store) Authorize(ctx context.Context, key string, t Transfer) (Authorization, error) {
	p := &pending{request: Authorization{Key: key, Transfer: t}, done: make(chan struct{})}
	if err := p.request.clean(); err != nil {
		return Authorization{}, err
	}
	if err := ctx.Err(); err != nil {
		return Authorization{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The channel has no buffer, so before the send the transfer is certainly not
	// made, and after it the outcome is unknown until the writer answers.
	select {
	case s.transfers <- p:
	case <-ctx.Done():
		return Authorization{}, ctx.Err()
	case <-s.closing:
		return Authorization{}, errors.New("the books are closed")
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		return Authorization{}, fmt.Errorf("%w: %w", ErrOutcomeUnknown, ctx.Err())
	}
	if p.err == nil && !p.answer.approved {
		return p.answer, ErrInsufficientFunds
	}
	return p.answer, p.err
}

// write commits transfers in groups: all that arrived during one commit share
// the next. A lone transfer waits for nobody.
func (s *Store) write() {
	defer close(s.closed)
	for {
		select {
		case <-s.closing:
			return
		case first := <-s.transfers:
			group := s.gather(first)
			err := s.settle(group)
			for _, p := range group {
				if err != nil {
					p.answer, p.err = Authorization{}, err
				}
				close(p.done)
			}
		}
	}
}

func (s *Store) gather(first *pending) []*pending {
	group := []*pending{first}
	for len(group) < maxGroup {
		select {
		case p := <-s.transfers:
			group = append(group, p)
		default:
			return group
		}
	}
	return group
}

// settle reads without locks, decides, and commits. If another replica has
// meanwhile taken one of the keys or spent the money, a constraint fails the
// commit and it starts again.
func (s *Store) settle(group []*pending) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var ids, keys []string
	for _, p := range group {
		ids, keys = append(ids, p.request.From, p.request.To), append(keys, p.request.Key)
	}
	for {
		d, err := s.read(ctx, ids, keys)
		if err != nil {
			return err
		}
		now := time.Now().UTC().Truncate(time.Microsecond)
		for _, p := range group {
			p.answer, p.err = d.decide(p.request, now)
		}
		if len(d.writes) == 0 {
			return nil
		}
		if err := s.commit(ctx, ids, d.writes); !errors.Is(err, errConflict) {
			return err
		}
	}
}

// read fetches accounts before keys, so that a transfer which shows in a
// balance is always known as a replay.
func (s *Store) read(ctx context.Context, ids, keys []string) (*draft, error) {
	d := &draft{accounts: map[string]*Account{}, answers: map[string]Authorization{}}
	err := eachRow(func(rows *sql.Rows) error {
		a := new(Account)
		err := rows.Scan(a.columns()...)
		d.accounts[a.ID] = a
		return err
	})(s.queries.accounts.QueryContext(ctx, s.list(ids)))
	if err != nil {
		return nil, err
	}
	return d, eachRow(func(rows *sql.Rows) error {
		var a Authorization
		var micros int64
		err := rows.Scan(&a.Key, &a.From, &a.To, &a.Amount, &a.approved, &micros)
		a.Time = time.UnixMicro(micros).UTC()
		d.answers[a.Key] = a
		return err
	})(s.queries.authorizations.QueryContext(ctx, s.list(keys)))
}
