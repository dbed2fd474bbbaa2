//! Our server's events for the TypeScript SDK's client, and across replicas that are killed.
