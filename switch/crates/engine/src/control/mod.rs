//! What an operator does to a running engine: reconfiguring it, and acting on the messages in its queues.

pub(crate) mod apply;
pub mod handover;
pub mod queue_admin;
pub(crate) mod reconfiguration;
