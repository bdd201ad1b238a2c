//! The simulated far end of one session, which decides when its messages and acknowledgements reach the switch.
//!
//! The kernel delays nothing. The peer writes each packet at the moment when it would have arrived: a message half a
//! round trip after it is due, and an answer a whole round trip after the switch sent its cause.

use std::collections::VecDeque;
use std::time::Duration;

use matip_common::time::Time;

use super::messages::PlayLabel;
use super::schedule::{Arrivals, Schedule};
use crate::profile::ProfileLink;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionState {
    Down,
    Opening,
    Open,
}

pub struct Peer {
    /// `entry` is an index into the profile's links. An entry stands for `count` links, and `link` numbers them all.
    pub entry: usize,
    pub link: usize,
    pub state: SessionState,
    pub window: usize,
    pub one_way: Duration,
    ack_delay: Duration,
    session: u16,
    arrivals: Arrivals,
    /// How many messages have been taken from `arrivals`.
    pub issued: u32,
    /// When the peer last had no overdue message.
    caught_up: Time,
    /// The unacknowledged messages of this connection, oldest first.
    unacknowledged: VecDeque<PlayLabel>,
    /// Messages that the previous connection left unacknowledged.
    to_repeat: VecDeque<PlayLabel>,
    /// For each acknowledged window slot, the earliest time at which its next message can reach the switch.
    freed: VecDeque<Time>,
    /// When each acknowledgement is due at the switch, unless the peer is slowed down.
    owed: VecDeque<Time>,
    ack_interval: Duration,
    next_ack: Time,
}

impl Peer {
    pub fn new(session: u16, entry: usize, link: usize, config: &ProfileLink, arrivals: Arrivals) -> Peer {
        let (unacknowledged, to_repeat, freed, owed) = Default::default();
        Peer {
            entry,
            link,
            state: SessionState::Opening,
            window: config.window as usize,
            one_way: config.round_trip / 2,
            ack_delay: config.ack_delay,
            session,
            arrivals,
            issued: 0,
            caught_up: Time(0),
            unacknowledged,
            to_repeat,
            freed,
            owed,
            ack_interval: Duration::ZERO,
            next_ack: Time(0),
        }
    }

    /// Returns the next message and whether it is a repeat, or else the time at which to ask again.
    #[inline]
    pub fn next_message(&mut self, schedule: &Schedule, now: Time) -> Result<(PlayLabel, bool), Time> {
        let due = self.arrivals.due + self.one_way;
        if due > now && self.to_repeat.is_empty() {
            self.caught_up = now;
            return Err(due);
        }
        if self.unacknowledged.len() + self.freed.len() >= self.window
            && self.freed.pop_front_if(|usable| *usable <= now).is_none()
        {
            return Err(self.freed.front().copied().unwrap_or(Time::NEVER));
        }
        let repeat = self.to_repeat.pop_front();
        let label = repeat.unwrap_or_else(|| {
            let label = PlayLabel { session: self.session, sequence: self.issued, due: self.arrivals.due };
            self.issued += 1;
            self.arrivals.advance(schedule);
            label
        });
        self.unacknowledged.push_back(label);
        Ok((label, repeat.is_some()))
    }

    /// Returns the message that an acknowledgement is for. The switch acknowledges a session's messages in order.
    #[inline]
    pub fn accepted(&mut self, now: Time) -> Option<PlayLabel> {
        self.freed.push_back(now + 2 * self.one_way);
        self.unacknowledged.pop_front()
    }

    #[inline]
    pub fn received(&mut self, now: Time) {
        self.owed.push_back(now + 2 * self.one_way + self.ack_delay);
    }

    /// Takes the acknowledgements that are due. Returns their number, and when the next one will be due.
    #[inline]
    pub fn acknowledgements(&mut self, now: Time) -> (usize, Time) {
        let mut count = 0;
        while let Some(due) = self.owed.front().map(|&due| due.max(self.next_ack)) {
            if due > now {
                return (count, due);
            }
            self.owed.pop_front();
            (count, self.next_ack) = (count + 1, due + self.ack_interval);
        }
        (count, Time::NEVER)
    }

    /// Returns whether the interval has changed.
    pub fn set_ack_interval(&mut self, interval: Duration, now: Time) -> bool {
        let changed = std::mem::replace(&mut self.ack_interval, interval) != interval;
        if changed {
            self.next_ack = now;
        }
        changed
    }

    /// Drops the connection's state, and queues its unacknowledged messages to be repeated.
    pub fn cut(&mut self) {
        self.state = SessionState::Down;
        self.unacknowledged.append(&mut self.to_repeat);
        self.to_repeat = std::mem::take(&mut self.unacknowledged);
        self.freed.clear();
        self.owed.clear();
    }

    /// Stops new messages and removes all simulated delays, so that the backlog drains at full speed.
    pub fn remove_delays(&mut self) {
        self.arrivals.due = Time::NEVER;
        (self.one_way, self.ack_delay, self.ack_interval, self.next_ack) = Default::default();
        self.freed.clear();
        self.owed.iter_mut().for_each(|due| *due = Time(0));
    }

    /// Whether the peer had no overdue message at some time from `since` to `now`.
    pub fn has_caught_up(&self, since: Time, now: Time) -> bool {
        self.state == SessionState::Open
            && (self.caught_up >= since || self.arrivals.due + self.one_way > now)
    }

    pub fn has_sent_all(&self) -> bool {
        self.arrivals.due == Time::NEVER
    }
}
