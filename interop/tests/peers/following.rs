//! Our client following the events of the TypeScript SDK's server.
