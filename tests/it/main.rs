//! Tests over real sockets against the built binary.
