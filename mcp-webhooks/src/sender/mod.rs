//! Delivering events.
