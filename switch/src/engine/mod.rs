//! engine

mod link_id;
mod reason;
pub mod router;

pub use link_id::LinkId;
pub use reason::Reason;
