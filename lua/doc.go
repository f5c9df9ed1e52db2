// Package lua holds bullgo's Redis scripts and calls them safely.
//
// It is the bottom layer of package bullgo, which is what programs use. The scripts' names, arguments and replies
// belong to this module and change with it.
//
// A script is a file in scripts/. Its "--#include name" lines pull in files from include/, each once, after the frame
// in include/call.lua. Arguments and replies are msgpack, in which a Go struct is an array of its fields in order. Use
// strings, integers, booleans, slices and structs: Redis rejects the encodings of []byte and time.Time.
//
// go-redis resends a command whose reply was lost, and a network can deliver a request late. So a script that changes
// state ends in once(), which keeps the outcome of each [Call] and refuses a request that is past its deadline.
package lua
