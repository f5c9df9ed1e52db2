package lua

import (
	"fmt"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// decodeReply reads the frame's {verdict, time, result}. A nil reply skips the result.
func decodeReply(packed string, reply any) (verdict int, micros int64, err error) {
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(strings.NewReader(packed))

	n, err := dec.DecodeArrayLen()
	if err != nil {
		return 0, 0, err
	}
	if n != 3 {
		return 0, 0, fmt.Errorf("%d parts in place of 3", n)
	}
	if err := dec.DecodeMulti(&verdict, &micros); err != nil {
		return 0, 0, err
	}
	if verdict != verdictUntimely && reply != nil {
		err = dec.Decode(reply)
	}
	return verdict, micros, err
}
