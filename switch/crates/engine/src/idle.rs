//! Finds out when a connection or a link has gone idle, so that it can give back the memory that a burst made it take.
//!
//! Freeing a buffer as soon as it is empty would make a busy session allocate for every burst. And only what holds much
//! is watched at all, so that a message costs no timer.

use matip_common::{limits, time::Time};

/// A list of messages keeps room for this many, however long it is idle.
pub const KEPT_MESSAGES: usize = 16;

/// When to look again, and what the activity was at the last look.
#[derive(Default)]
pub struct IdleCheck(Option<(Time, u64)>);

impl IdleCheck {
    /// Succeeds once `activity`, a count that grows with all work, has stood still for [`limits::IDLE_BUFFERS`].
    /// Until then, it says when to ask again.
    pub fn poll(&mut self, activity: u64, now: Time) -> Result<(), Time> {
        match self.0.take() {
            Some((due, before)) if now < due => Err(self.0.insert((due, before)).0),
            Some((_, before)) if before == activity => Ok(()),
            _ => Err(self.0.insert((now + limits::IDLE_BUFFERS, activity)).0),
        }
    }
}
