// Package netpoll lets a goroutine wait until the runtime has polled the network.
package netpoll
