//! Receiving deliveries.
