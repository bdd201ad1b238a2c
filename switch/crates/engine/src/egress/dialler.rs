//! When and where a link dials: its addresses in order, with a growing delay after each round that fails.

use std::net::SocketAddr;
use std::time::Duration;

use matip_common::{limits, time::Time};

use super::slots::SessionSlots;
use crate::worker_message::ConnectionId;

#[derive(Default)]
pub struct Dialler {
    addresses: Vec<SocketAddr>,
    next: usize,
    delay: Duration,
    not_before: Time,
    /// The dialled connections, in any state, each with the index of its address.
    connections: Vec<(ConnectionId, usize)>,
    retry_first_after: Option<Duration>,
    /// When the first address was last given up.
    left_first: Time,
    random: fastrand::Rng,
}

impl Dialler {
    /// The dialler has no address until [`Dialler::apply_config`].
    pub fn new(seed: u64) -> Box<Dialler> {
        Box::new(Dialler { random: fastrand::Rng::with_seed(seed), ..Dialler::default() })
    }

    /// The reconfiguration has already closed the connections to addresses that the new configuration lacks.
    pub fn apply_config(&mut self, config: &matip_config::Link) {
        self.retry_first_after = config.retry_first_after;
        if self.addresses != config.dial {
            for (_, index) in &mut self.connections {
                *index =
                    config.dial.iter().position(|&address| address == self.addresses[*index]).unwrap_or(0);
            }
            self.addresses.clone_from(&config.dial);
            (self.next, self.delay, self.not_before) = (0, limits::MIN_REDIAL_DELAY, Time(0));
        }
    }

    pub fn connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.connections.iter().map(|&(connection, _)| connection)
    }

    /// The address to dial for `connection` now, or else when to ask again.
    ///
    /// A link that lacks a session dials its next address. A link with a session on a later address tries the first
    /// one again after `retry_first_after`. The old session stays until the new one opens and asks for its slot.
    pub fn try_dial(
        &mut self,
        connection: ConnectionId,
        slots: &mut SessionSlots,
        now: Time,
    ) -> Result<SocketAddr, Time> {
        let sessions = self.connections.len() + slots.accepted();
        let (address, due, replaced) = if sessions < slots.capacity && !slots.has_too_many_draining() {
            (self.next, self.not_before, None)
        } else {
            let after = self.retry_first_after.filter(|_| sessions <= slots.capacity).ok_or(Time::NEVER)?;
            let mut later = self.connections.iter().filter(|&&(_, address)| address > 0);
            let slot =
                later.find_map(|&(connection, _)| slots.find_dialled(connection)).ok_or(Time::NEVER)?;
            (0, self.left_first + after, Some(slot))
        };
        if now < due {
            return Err(due);
        }
        replaced.inspect(|&slot| slots.evict_next(slot));
        self.connections.push((connection, address));
        Ok(self.addresses[address])
    }

    /// After a connection that has `served`, dialling starts again at the first address.
    pub fn ended(&mut self, connection: ConnectionId, served: bool, now: Time) {
        let Some(index) = self.connections().position(|other| other == connection) else { return };
        let (_, address) = self.connections.swap_remove(index);
        if address == 0 {
            self.left_first = now;
        }
        if served {
            self.delay = limits::MIN_REDIAL_DELAY;
            self.start_round(now);
        } else if address == self.next && now >= self.not_before {
            self.next += 1;
            if self.next == self.addresses.len() {
                self.start_round(now);
            }
        }
    }

    /// The delay is randomised, so that the links of a hub do not all dial at once after an outage.
    fn start_round(&mut self, now: Time) {
        self.next = 0;
        self.not_before = now + self.delay.mul_f64(0.5 + self.random.f64() / 2.0);
        self.delay = (self.delay * 2).min(limits::MAX_REDIAL_DELAY);
    }
}
