//! Following a server's events.
