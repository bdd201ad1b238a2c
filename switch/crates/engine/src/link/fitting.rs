//! How a link takes on its terms and orders, and works out from them which short cuts its messages may take.

use std::sync::{Arc, LazyLock};

use matip_common::limits;
use matip_config as config;
use matip_record::log::StoredQueue;
use matip_record::{DeliveryMode, LinkId};
use matip_wire::{batap, matip};

use super::{Link, Throttle};
use crate::dialler::Dialler;
use crate::parcel::Form;
use crate::queue::{Part, Queue};
use crate::seats::Seats;
use crate::topology::LinkEntry;

static PARKED: LazyLock<Arc<config::Link>> = LazyLock::new(|| config::Link::parked().into());

impl Link {
    /// It is parked until it has been [fitted](Link::fit).
    pub fn new(id: LinkId, durable: bool) -> Link {
        Link {
            id,
            terms: PARKED.clone(),
            queues: std::array::from_fn(|_| Queue::empty(durable)),
            occupied: 0b1111,
            seats: Seats::default(),
            dialler: None,
            kin: None,
            form: Form::default(),
            over_datagrams: false,
            keeps_origins: false,
            takes_unusual: false,
            ignored: 0,
            throttle: None,
            arrivals: 0,
            gone: 0,
            longest: 0,
            longest_to_pass: 0,
            limited: false,
            settles_singly: false,
            stirred: false,
        }
    }

    pub fn recover(&mut self, stored: &StoredQueue) {
        self.queues[stored.queue.priority.index()] = Queue::recovered(stored);
        self.gone += stored.positions.tail - stored.depth;
    }

    /// Takes on its terms and orders. Parcels that were written for others are written anew as they leave.
    pub fn fit(&mut self, entry: &LinkEntry, seed: u64) {
        self.terms = entry.config.as_ref().unwrap_or(&PARKED).clone();
        let terms = &*self.terms;
        (self.form, self.limited) = (Form::of(terms), terms.queue_limit.is_some());
        self.seats.fit(terms, entry.admin_state.delivery_mode == DeliveryMode::Normal);
        match &mut self.dialler {
            _ if terms.dial.is_empty() => self.dialler = None,
            Some(dialler) => dialler.fit(terms),
            None => self.dialler = Some(Box::new(Dialler::new(terms, seed ^ u64::from(self.id.0)))),
        }
        let parallel = terms.sessions > 1 || entry.carrier().is_some();
        if !std::mem::replace(&mut self.keeps_origins, parallel) && parallel {
            for queue in &mut self.queues {
                [Part::Main, Part::Copies].into_iter().for_each(|part| queue.part_mut(part).find_origins());
            }
        }
        self.takes_unusual |= entry.takes_copies;
        self.fit_short_cuts();
    }

    pub fn fit_short_cuts(&mut self) {
        let (terms, has_kin) = (&*self.terms, self.kin.is_some());
        let packet = if self.over_datagrams {
            limits::UDP_PACKET_BYTES - matip::HEADER_LEN
        } else {
            matip::MAX_PAYLOAD
        };
        self.longest = packet - if terms.batap { batap::TRAILER_LEN } else { 0 };
        let queues_all =
            has_kin || terms.expire_after.is_some() || terms.charset.is_some() || terms.send_rate.is_some();
        self.longest_to_pass = if queues_all { 0 } else { self.longest };
        self.settles_singly = has_kin || self.limited || self.takes_unusual;
        self.throttle = Throttle::of(self);
    }

    /// From now on, a message that is too long for a datagram is intercepted.
    pub fn fit_datagrams(&mut self) {
        (self.over_datagrams, self.arrivals) = (true, 0);
        self.fit_short_cuts();
    }
}
