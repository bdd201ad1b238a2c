//! When and where a link dials: its addresses in order, with a growing pause after each round that fails.

use std::net::SocketAddr;
use std::time::Duration;

use matip_common::limits;
use matip_common::time::Time;
use matip_config as config;

use super::ConnectionId;

pub struct Dialler {
    addresses: Vec<SocketAddr>,
    next: usize,
    pause: Duration,
    pub not_before: Time,
    /// Its connections, in any state, each with the index of its address.
    connections: Vec<(ConnectionId, usize)>,
    retry_first_after: Option<Duration>,
    /// When the first address was last given up.
    left_first: Time,
    random: fastrand::Rng,
}

impl Dialler {
    pub fn new(terms: &config::Link, seed: u64) -> Dialler {
        let (pause, random) = (limits::MIN_REDIAL_DELAY, fastrand::Rng::with_seed(seed));
        Dialler {
            addresses: terms.dial.clone(),
            next: 0,
            pause,
            not_before: Time(0),
            connections: Vec::new(),
            retry_first_after: terms.retry_first_after,
            left_first: Time(0),
            random,
        }
    }

    /// Takes on new terms. No connection is left to an address that they lack.
    pub fn fit(&mut self, terms: &config::Link) {
        self.retry_first_after = terms.retry_first_after;
        if self.addresses != terms.dial {
            for (_, index) in &mut self.connections {
                *index =
                    terms.dial.iter().position(|&address| address == self.addresses[*index]).unwrap_or(0);
            }
            self.addresses.clone_from(&terms.dial);
            (self.next, self.pause, self.not_before) = (0, limits::MIN_REDIAL_DELAY, Time(0));
        }
    }

    pub fn connections(&self) -> impl ExactSizeIterator<Item = ConnectionId> {
        self.connections.iter().map(|&(connection, _)| connection)
    }

    /// The address to dial for `connection`.
    pub fn dial(&mut self, connection: ConnectionId) -> SocketAddr {
        self.connections.push((connection, self.next));
        self.addresses[self.next]
    }

    /// The connections to later addresses, and when to try the first in place of one, if the link does that.
    pub fn standbys(&self) -> Option<(impl Iterator<Item = ConnectionId>, Time)> {
        let later = self.connections.iter().filter(|&&(_, address)| address > 0);
        Some((later.map(|&(connection, _)| connection), self.left_first + self.retry_first_after?))
    }

    /// The first address, for `connection`, whichever is next in the round.
    pub fn dial_first(&mut self, connection: ConnectionId) -> SocketAddr {
        self.connections.push((connection, 0));
        self.addresses[0]
    }

    /// After a connection that has `served`, dialling starts again at the first address.
    pub fn ended(&mut self, connection: ConnectionId, served: bool, now: Time) {
        let Some(index) = self.connections.iter().position(|&(other, _)| other == connection) else { return };
        let (_, address) = self.connections.swap_remove(index);
        if address == 0 {
            self.left_first = now;
        }
        if served {
            self.pause = limits::MIN_REDIAL_DELAY;
            self.start_round(now);
        } else if address == self.next && now >= self.not_before {
            self.next += 1;
            if self.next == self.addresses.len() {
                self.start_round(now);
            }
        }
    }

    /// The pause is spread, so that the links of a hub do not all dial at once after an outage.
    fn start_round(&mut self, now: Time) {
        self.next = 0;
        self.not_before = now + self.pause.mul_f64(0.5 + self.random.f64() / 2.0);
        self.pause = (self.pause * 2).min(limits::MAX_REDIAL_DELAY);
    }
}
