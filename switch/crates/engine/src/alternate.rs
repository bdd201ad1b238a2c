//! Alternates: a link that has been down for long enough lends its parcels to another link's sessions.
//!
//! Nothing moves between queues. A share keeps its position and its horizon, and is settled in its own
//! link's name, so the journal knows nothing of this, and no share can wander from link to link. All that
//! it takes is that both links have the same home. An operator's diversion is an alternate that is due at once.

use std::collections::VecDeque;

use matip_common::time::Time;
use matip_record::{DeliveryMode, LinkId};
use matip_wire::Priority;

use super::connections::Connections;
use super::context::Context;
use super::link::Link;
use super::links::{Links, at_home};
use super::parcel::Parcel;
use super::{Counter, Event, SessionId};

/// The state of a link that has an alternate, is one, or both.
#[derive(Default)]
pub struct Kin {
    pub alternate: Option<LinkId>,
    /// Since when it has had no session, or none that answers.
    down_since: Option<Time>,
    /// Whether its parcels go to the alternate now.
    pub diverted: bool,
    /// Its parcels that the alternate's sessions hold.
    pub away: usize,
    /// The parcels of other links that its own sessions hold.
    pub guests: usize,
    /// The links whose alternate it is.
    pub wards: Vec<LinkId>,
    /// Whether they know it to have a session.
    up: bool,
    /// The links that have something for its sessions, itself included, in the order of their turns.
    line: VecDeque<LinkId>,
}

impl Link {
    /// From here on its parcels go through the queue, to take their turn with those of its kin.
    pub fn kin(&mut self) -> &mut Kin {
        (self.settles_singly, self.longest_to_pass) = (true, 0);
        self.kin.get_or_insert_default()
    }

    /// The alternate, if the link has been down for long enough.
    fn alternate_due(&mut self, cx: &mut Context) -> Option<LinkId> {
        let (delivery, moves) =
            (cx.topology.link(self.id).admin_state.delivery_mode, cx.passage(self.id).moves);
        let (down, patience) = (self.seats.is_empty() || self.is_unresponsive(), self.terms.alternate_after);
        let kin = self.kin();
        let alternate = kin.alternate.filter(|_| delivery != DeliveryMode::Held && !moves)?;
        if delivery != DeliveryMode::Normal {
            return Some(alternate);
        }
        kin.down_since = down.then(|| kin.down_since.unwrap_or(cx.now));
        let due = kin.down_since? + patience;
        if cx.now < due {
            cx.link_timers.wake_by(self.id.index(), due);
            return None;
        }
        Some(alternate)
    }

    /// Whether the alternate would take a parcel back to where it came from.
    pub fn would_loop(&self, parcel: &Parcel, alternate: LinkId, cx: &Context) -> bool {
        let (router, source) = (&cx.topology.router, parcel.source);
        // What is on its way back to its own link is a service message, or has `hairpin` to thank.
        source != self.id && router.loops(source, alternate)
    }

    /// Cuts its ties to the links that do not stay on this worker.
    pub fn forget_kin(&mut self, stays: impl Fn(&LinkId) -> bool, cx: &mut Context) {
        let Some(kin) = &mut self.kin else { return };
        kin.wards.retain(&stays);
        kin.line.retain(&stays);
        self.forget_alternate_unless(stays, cx);
    }

    pub fn forget_alternate_unless(&mut self, stays: impl Fn(&LinkId) -> bool, cx: &mut Context) {
        let Some(kin) = &mut self.kin else { return };
        if let Some(alternate) = kin.alternate.take_if(|alternate| !stays(alternate))
            && std::mem::take(&mut kin.diverted)
        {
            cx.events.push(Event::Diversion { link: self.id, alternate, begins: false });
            self.arrivals = 0;
        }
    }
}

impl Links {
    /// Dispatches a link that has an alternate or is one, and with it all who use the same sessions.
    #[inline(never)]
    pub fn dispatch_kin(&mut self, id: LinkId, connections: &mut Connections, cx: &mut Context) {
        let link = at_home(&mut self.links, id);
        let is_alone = |kin: &mut Box<Kin>| {
            kin.alternate.is_none() && kin.wards.is_empty() && kin.away + kin.guests == 0
        };
        if link.kin.take_if(is_alone).is_some() {
            link.fit_short_cuts();
            return link.dispatch(&mut self.depot, connections, cx);
        }
        self.tell_wards(id);
        let carrier = self.choose_carrier(id, cx);
        let link = at_home(&mut self.links, id);
        link.dispatch(&mut self.depot, connections, cx);
        if carrier != id {
            link.probe(carrier, &mut self.depot, connections, cx);
        }

        let mut line = std::mem::take(&mut at_home(&mut self.links, carrier).kin().line);
        if !line.contains(&id) {
            line.push_back(id);
        }
        line.retain(|&member| {
            let link = at_home(&mut self.links, member);
            let is_ward = link.kin.as_ref().is_some_and(|kin| kin.diverted && kin.alternate == Some(carrier));
            let is_up = link.seats.is_lending() && !link.is_unresponsive();
            link.has_backlog() && if member == carrier { !link.is_diverted() } else { is_ward && !is_up }
        });
        if !cx.stopping {
            self.take_turns(carrier, &mut line, connections, cx);
        }
        for &member in &line {
            at_home(&mut self.links, member).dispatch(&mut self.depot, connections, cx);
        }
        at_home(&mut self.links, carrier).kin().line = line;
    }

    fn tell_wards(&mut self, id: LinkId) {
        let link = at_home(&mut self.links, id);
        let up = link.seats.is_lending();
        if std::mem::replace(&mut link.kin().up, up) != up {
            for ward in link.kin().wards.clone() {
                self.stir(ward);
            }
        }
    }

    /// The link whose sessions serve this one now. An alternate's own alternate is never among them.
    fn choose_carrier(&mut self, id: LinkId, cx: &mut Context) -> LinkId {
        let due = at_home(&mut self.links, id).alternate_due(cx);
        let carrier = due.filter(|&alternate| at_home(&mut self.links, alternate).seats.is_lending());
        let (kin, diverted) = (at_home(&mut self.links, id).kin(), carrier.is_some());
        if let Some(alternate) = kin.alternate
            && std::mem::replace(&mut kin.diverted, diverted) != diverted
        {
            cx.counters.add(Counter::Diversions, diverted.into());
            cx.events.push(Event::Diversion { link: id, alternate, begins: diverted });
            at_home(&mut self.links, id).arrivals = 0;
            // Its lower priorities may have been waiting for this link's.
            self.stir(alternate);
        }
        carrier.unwrap_or(id)
    }

    /// A lower priority waits for every higher one of the whole line. Whoever lent first goes to the back.
    fn take_turns(
        &mut self,
        carrier: LinkId,
        line: &mut VecDeque<LinkId>,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        for index in 0..Priority::ALL.len() {
            let (mut first, mut waiting) = (None, false);
            for (place, &member) in line.iter().enumerate() {
                let (link, alternate) = match self.links.get_disjoint_mut([member.index(), carrier.index()]) {
                    Ok([Some(link), alternate]) => (&mut **link, alternate.as_deref_mut()),
                    _ => (at_home(&mut self.links, carrier), None),
                };
                let before = link.queues[index].head.len();
                let needs_idle_session = link.lend(index, alternate, &mut self.depot, connections, cx);
                let queue = &link.queues[index];
                first = first.or((queue.head.len() < before).then_some(place));
                waiting |= queue.has_waiting();
                if needs_idle_session {
                    break;
                }
            }
            if let Some(member) = first.and_then(|place| line.remove(place)) {
                line.push_back(member);
            }
            if waiting {
                break;
            }
        }
    }

    /// Frees the room that a parcel took on a session. Returns that session's link, unless it is the parcel's own.
    pub fn take_back(&mut self, session: SessionId, parcel: &mut Parcel, cx: &mut Context) -> Option<LinkId> {
        let link = self.stir(parcel.queue.link).0;
        let Some(alternate) = parcel.carrier.take() else {
            link.seats.take_back_one(session, parcel, cx);
            return None;
        };
        link.kin().away -= 1;
        let carrier = self.review(alternate);
        carrier.kin().guests -= 1;
        carrier.seats.take_back_one(session, parcel, cx);
        Some(alternate)
    }
}
