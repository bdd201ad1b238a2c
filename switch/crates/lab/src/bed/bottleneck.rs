//! Simulates a narrow link behind a drop-tail queue. It only computes when each frame leaves; the forwarder holds them.

use std::time::{Duration, Instant};

/// Both figures count whole Ethernet frames, without preamble, checksum and gap.
#[derive(Clone, Copy, Debug)]
pub struct Bottleneck {
    pub bits_per_second: u64,
    /// The queue's capacity, which includes what is left of the frame being sent.
    pub queue_bytes: usize,
}

impl Bottleneck {
    fn transmission_time(&self, bytes: usize) -> Duration {
        Duration::from_secs(8 * bytes as u64).div_f64(self.bits_per_second as f64)
    }
}

/// One direction of a [`Bottleneck`].
pub(super) struct BottleneckQueue {
    link: Bottleneck,
    /// When the last frame in the queue will have been sent.
    idle_at: Instant,
}

impl BottleneckQueue {
    pub fn new(link: Bottleneck, now: Instant) -> Self {
        Self { link, idle_at: now }
    }

    /// Returns when a frame of this length will have been sent, or None if the queue has no room for it.
    pub fn enqueue(&mut self, bytes: usize, now: Instant) -> Option<Instant> {
        let sent = self.idle_at.max(now) + self.link.transmission_time(bytes);
        if sent - now > self.link.transmission_time(self.link.queue_bytes) {
            return None;
        }
        self.idle_at = sent;
        Some(sent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_leave_at_the_rate_and_a_full_queue_drops_the_newest() {
        // A byte takes a millisecond.
        let (link, start) = (Bottleneck { bits_per_second: 8000, queue_bytes: 250 }, Instant::now());
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        let mut queue = BottleneckQueue::new(link, start);
        for (arrival, bytes, sent) in [
            (0, 100, Some(100)),
            (0, 100, Some(200)),
            (0, 100, None),
            (0, 50, Some(250)),
            (99, 100, None),
            (100, 100, Some(350)),
            // An idle link saves up no credit.
            (1000, 100, Some(1100)),
        ] {
            assert_eq!(queue.enqueue(bytes, at(arrival)), sent.map(at), "{bytes} bytes at {arrival} ms");
        }
    }
}
