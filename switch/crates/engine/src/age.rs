//! How long a message has waited. A record has its arrival by the wall clock, and a forward step of that clock must not
//! expire a backlog.

use std::time::Duration;

use matip_common::time::{Time, Timestamp};

/// Anything less is taken for the clock being slewed.
const LEAST_STEP: Duration = Duration::from_secs(2);
/// An older step than so many is forgotten.
const STEPS: usize = 16;

#[derive(Default)]
pub struct Ages {
    last: Option<(Time, Timestamp)>,
    /// What the wall clock said before each step, and how far it went.
    steps: Vec<(Timestamp, Duration)>,
}

impl Ages {
    #[inline]
    pub fn follow(&mut self, now: Time, wall: Timestamp) {
        if let Some((then, before)) = self.last.replace((now, wall))
            && wall.0.saturating_sub(before.0)
                > now.0.saturating_sub(then.0) / 1000 + LEAST_STEP.as_micros() as u64
        {
            self.steps.drain(..self.steps.len().saturating_sub(STEPS - 1));
            self.steps.push((before, wall.since(before) - (now - then)));
        }
    }

    pub fn of(&self, arrival: Timestamp, wall: Timestamp) -> Duration {
        let later = self.steps.iter().filter(|(before, _)| arrival <= *before);
        wall.since(arrival).saturating_sub(later.map(|(_, step)| *step).sum())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use matip_common::mailbox::Waker;
    use matip_config::Config;
    use matip_journal::memory::MemoryLog;
    use matip_record::WorkerId;

    use super::*;
    use crate::{Counter, Engine, Topology};

    #[test]
    fn a_step_of_the_clock_expires_nothing_and_postpones_nothing() {
        let text = "listen = [{address = '127.0.0.1'}]\nroute = [{match = '*', link = 'b'}]\nlink = [\
            {name = 'a', batap = false, allow = ['127.0.0.1']},\
            {name = 'b', batap = false, allow = ['127.0.0.2'], expire_after = '100s'}]";
        let config = Config::parse(text, "test.toml").unwrap();
        let (stored, mut logs) = MemoryLog::open(&config, &[Waker::new().unwrap()]);
        let topology = Arc::new(Topology::new(&config, &stored, 1, |_, _| true));
        let mut engine = Engine::new(WorkerId(0), topology, &stored, 0);
        let id = engine.accept([127, 0, 0, 1].into(), "127.0.0.1:1".parse().unwrap()).unwrap();
        engine.receive(id, b"\x01\xFE\x00\x06\x04\x00");
        let mut expired_at = |seconds: u64, stepped: u64, sends: bool| {
            engine.set_time(Time(seconds * 1_000_000_000), Timestamp((seconds + stepped) * 1_000_000));
            if sends {
                engine.receive(id, b"\x01\x00\x00\x1BQU LHRKKZZ\n.OSLKLZZ\nMVT");
            }
            (0..2).for_each(|_| _ = engine.step(&mut logs[0]));
            engine.counters().get(Counter::Expired)
        };
        let year = 365 * 86_400;
        assert_eq!(
            [expired_at(1, 0, true), expired_at(50, year, true), expired_at(100, year, false)],
            [0; 3]
        );
        assert_eq!([101, 149, 150].map(|seconds| expired_at(seconds, year, false)), [1, 1, 2]);
    }
}
