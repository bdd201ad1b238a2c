//! What the scripts and the simulation share.

pub mod host;
pub mod packet;
pub mod placement;
pub mod stream;

use std::time::Duration;

pub const MICROSECOND: Duration = Duration::from_micros(1);
pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
