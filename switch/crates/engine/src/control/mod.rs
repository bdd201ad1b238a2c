//! What an operator does to a running engine.

pub mod queue_admin;
