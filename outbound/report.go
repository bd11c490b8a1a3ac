package outbound

// CallReport tells [Config.OnCall] how a call ended. For a stream or a response
// body, that is when the answer began.
type CallReport struct {
	// Dependency is the policy's name.
	Dependency string
	// Attempts counts the first attempt, its hedge and its retries. It is 0 if the
	// policy let none through.
	Attempts int
	// Failure is nil if the dependency gave a definite answer, even a business error.
	Failure *Error
}
